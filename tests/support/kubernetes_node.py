"""What stands in for a kubelet, as there is no container runtime: it runs pods as processes, or as timers.

The image decides:
    .../timer       a tests.support.cloud.Job, set by the variables `name`, `seconds` and `fail`
    .../base        the base image's entrypoint, on the pod's arguments
    .../missing     cannot be pulled
    .../greedy      is killed for its memory
    any other       the pod's command and arguments
"""

import base64
import json
import os
import re
import signal
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.support.cloud import authority
from tests.support.environment import ROOT

MERGE = {"Content-Type": "application/merge-patch+json"}


def now():
    return datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def expand(text, variables):
    """Kubernetes' rule for commands, arguments and variables."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else variables.get(m[1], m[0]), text)


class Container:
    def __init__(self):
        self.log = []
        # What the program wrote to /dev/termination-log, which is a file of the node's.
        self.message = ""
        self.deleted, self.ended = threading.Event(), threading.Event()

    def say(self, line):
        self.log.append(f"{now()} ".encode() + line)


class Node:
    def __init__(self, api):
        self.api = api
        # The Remote of each namespace that has one.
        self.remotes = {}
        self.containers = {}

    def __enter__(self):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority()[0].issue_cert("127.0.0.1").configure_cert(context)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Logs)
        self._server.node = self
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        room = {"cpu": "64", "memory": "256Gi", "pods": "5000"}
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        self.api.post(
            "/api/v1/nodes", json={"metadata": {"name": "node"}, "status": status}
        ).raise_for_status()
        self._over = False
        for work in (self._server.serve_forever, self._watch):
            threading.Thread(target=work, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._over = True
        for container in list(self.containers.values()):
            container.deleted.set()
            container.ended.wait(5)
        self._server.shutdown()
        self._server.server_close()

    def _watch(self):
        query = {"watch": "true", "fieldSelector": "spec.nodeName=node"}
        while not self._over:
            with (
                suppress(httpx.HTTPError, RuntimeError),
                self.api.stream("GET", "/api/v1/pods", params=query, timeout=None) as events,
            ):
                for event in map(json.loads, events.iter_lines()):
                    if event["type"] == "ERROR":
                        break
                    pod, name = event["object"], event["object"]["metadata"]["name"]
                    if name not in self.containers:
                        self.containers[name] = Container()
                        threading.Thread(target=self._host, args=[pod], daemon=True).start()
                    if event["type"] == "DELETED" or pod["metadata"].get("deletionTimestamp"):
                        self.containers[name].deleted.set()
            time.sleep(0.1)

    def _host(self, pod):
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        container, spec = self.containers[name], pod["spec"]["containers"][0]
        path = f"/api/v1/namespaces/{namespace}/pods/{name}"

        def report(phase, **state):
            status = {"name": spec["name"], "image": spec["image"], "imageID": "", "state": state}
            status |= {"ready": phase == "Running", "restartCount": 0}
            body = {"status": {"phase": phase, "containerStatuses": [status]}}
            self.api.patch(f"{path}/status", content=json.dumps(body), headers=MERGE)

        with suppress(httpx.HTTPError, RuntimeError):
            kind = spec["image"].rpartition("/")[2].partition(":")[0]
            variables, absent = self._variables(namespace, spec)
            if kind == "missing":
                message = f'failed to resolve reference "{spec["image"]}": not found'
                report("Pending", waiting={"reason": "ErrImagePull", "message": message})
            elif absent:
                message = f'secret "{absent}" not found'
                report("Pending", waiting={"reason": "CreateContainerConfigError", "message": message})
            else:
                began = now()
                run = self._time if kind == "timer" else self._execute
                started = lambda: report("Running", running={"startedAt": began})  # noqa: E731
                code = 137 if kind == "greedy" else run(pod, container, variables, started)
                container.ended.set()
                reason = "OOMKilled" if kind == "greedy" else "Error" if code else "Completed"
                end = {"exitCode": code, "reason": reason, "startedAt": began, "finishedAt": now()}
                end |= {"message": container.message} if container.message else {}
                report("Failed" if code else "Succeeded", terminated=end)
            container.ended.set()
            container.deleted.wait()
            self.api.delete(path, params={"gracePeriodSeconds": 0})

    def _variables(self, namespace, spec):
        """The container's variables, and the name of a Secret that is not there."""
        variables = {}
        for each in spec.get("env", []):
            if source := each.get("valueFrom", {}).get("secretKeyRef"):
                secret = self.api.get(f"/api/v1/namespaces/{namespace}/secrets/{source['name']}")
                if secret.is_error:
                    return variables, source["name"]
                variables[each["name"]] = base64.b64decode(secret.json()["data"][source["key"]]).decode()
            else:
                variables[each["name"]] = expand(each.get("value", ""), variables)
        return variables, None

    def _time(self, pod, container, variables, started):
        remote = self.remotes[pod["metadata"]["namespace"]]
        with remote.lock:
            job = remote.add_job(pod["metadata"]["labels"]["job-name"], variables)
        started()
        while job.active:
            if container.deleted.wait(0.02):
                job.cancel()
        container.say(f"{job.error or 'done'}\n".encode())
        return 143 if job.cancelled else 1 if job.error else 0

    def _execute(self, pod, container, variables, started):
        spec = pod["spec"]["containers"][0]
        command = [expand(word, variables) for word in [*spec.get("command", []), *spec.get("args", [])]]
        if "/base" in spec["image"] and "command" not in spec:
            command = [sys.executable, "-P", ROOT / "slotwise/services/containers/entrypoint.py", *command]
        environment = {"PATH": os.environ["PATH"], "HOME": "/nonexistent", "LANG": "C.UTF-8", **variables}
        message = tempfile.NamedTemporaryFile()  # noqa: SIM115
        environment = {
            k: message.name if v == spec["terminationMessagePath"] else v for k, v in environment.items()
        }
        process = subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
        )
        reader = threading.Thread(target=lambda: [container.say(line) for line in process.stdout])
        reader.start()
        started()
        while process.poll() is None and not container.deleted.wait(0.02):
            pass
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        reader.join()
        with message:
            # A kubelet keeps the last 4,096 bytes.
            container.message = message.read()[-4096:].decode(errors="replace")
        return code if (code := process.wait()) >= 0 else 128 - code


class _Logs(BaseHTTPRequestHandler):
    """The kubelet's /containerLogs/NAMESPACE/POD/CONTAINER, always followed and with times."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        container = self.server.node.containers[self.path.split("/")[3]]
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        sent, ended = 0, False
        with suppress(OSError):
            while not ended:
                ended = container.ended.wait(0.05)
                if lines := container.log[sent:]:
                    sent += len(lines)
                    self.wfile.write(b"%x\r\n%s\r\n" % (sum(map(len, lines)), b"".join(lines)))
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass
