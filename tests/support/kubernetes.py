"""A real Kubernetes control plane on loopback: etcd, the API server, the scheduler and the Job controller.

    with control_plane() as cluster, Namespace(cluster) as remote:
        ...  # `remote` is what slotwise.testing describes

Only the kubelet is a stand-in; see kubernetes_node.
"""

import json
import ssl
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.cloud import Cloud, Reply, _Handler, authority, route
from tests.support.environment import ROOT, missing
from tests.support.kubernetes_node import Node
from tests.support.processes import free_port, running, wait_until

TOOLS = ROOT / ".tools/kubernetes/bin"
TOKEN = "made-up-cluster-token"
JOBS = "/apis/batch/v1/namespaces/[^/]+/jobs"
CORE = "/api/v1/namespaces/[^/]+"


@dataclass
class ControlPlane:
    url: str
    api: httpx.Client
    node: Node
    folder: Path

    def kubeconfig(self, url=None, token=TOKEN):
        return _kubeconfig(self.folder / f"{uuid.uuid4().hex}.json", url or self.url, token)


def _kubeconfig(file, url, token):
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": authority()[1]}}],
        "users": [{"name": "test", "user": {"token": token}}],
    }
    file.write_text(json.dumps(config))
    return file


@contextmanager
def control_plane():
    if not (TOOLS / "kube-apiserver").exists():
        missing("Kubernetes' control plane")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slotwise-cluster-")))
        log = stack.enter_context((folder / "log").open("w"))

        def start(program, *words, **flags):
            options = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
            command = [TOOLS / program, *words, *options]
            return stack.enter_context(running(command, stdout=log, stderr=subprocess.STDOUT))

        store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
        url = f"https://127.0.0.1:{port}"
        certificate = authority()[0].issue_cert("127.0.0.1")
        certificate.private_key_pem.write_to_path(folder / "key.pem")
        certificate.cert_chain_pems[0].write_to_path(folder / "certificate.pem")
        (folder / "tokens.csv").write_text(f"{TOKEN},admin,1,system:masters\n")
        start(
            "etcd",
            "--unsafe-no-fsync",
            data_dir=folder / "etcd",
            listen_client_urls=store,
            advertise_client_urls=store,
            listen_peer_urls=peer,
        )
        server = start(
            "kube-apiserver",
            etcd_servers=store,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=port,
            tls_cert_file=folder / "certificate.pem",
            tls_private_key_file=folder / "key.pem",
            token_auth_file=folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer=url,
            service_account_key_file=folder / "key.pem",
            service_account_signing_key_file=folder / "key.pem",
            service_cluster_ip_range="10.0.0.0/24",
            endpoint_reconciler_type="none",
            disable_admission_plugins="ServiceAccount,TaintNodesByCondition",
            kubelet_preferred_address_types="InternalIP",
        )
        api = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {TOKEN}"},
            verify=ssl.create_default_context(cafile=authority()[1]),
            limits=httpx.Limits(max_connections=None),
            timeout=60,
            trust_env=False,
        )
        stack.enter_context(api)

        def ready():
            assert server.poll() is None, (folder / "log").read_text()[-3000:]
            with suppress(httpx.TransportError):
                return api.get("/readyz").is_success

        wait_until(ready, "the Kubernetes API server")
        admin = _kubeconfig(folder / "admin.json", url, TOKEN)
        common = {"kubeconfig": admin, "secure_port": 0, "leader_elect": "false", "kube_api_qps": 500}
        start("kube-controller-manager", controllers="job,garbagecollector,ttl-after-finished", **common)
        start("kube-scheduler", **common)
        cluster = ControlPlane(url, api, stack.enter_context(Node(api)), folder)
        _await_controllers(api)
        yield cluster


def _await_controllers(api):
    """Run a Job and delete it, which takes the scheduler and both controllers."""
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.com/missing"}]}
    jobs = "/apis/batch/v1/namespaces/default/jobs"
    wait_until(
        lambda: (
            api.post(
                jobs, json={"metadata": {"name": "first"}, "spec": {"template": {"spec": pod}}}
            ).is_success
        )
    )
    wait_until(lambda: "ErrImagePull" in api.get("/api/v1/pods").text, "the Job controller and the scheduler")
    api.delete(f"{jobs}/first", params={"propagationPolicy": "Background"})
    wait_until(lambda: not api.get("/api/v1/pods").json()["items"], "the garbage collector")


class Namespace(Cloud):
    """A namespace of its own, behind a proxy that injects faults. `jobs` are the timer pods that have run."""

    def __init__(self, cluster):
        super().__init__()
        self.cluster, self.api, self.name = cluster, cluster.api, f"n{uuid.uuid4().hex[:10]}"
        self.command = ["kubernetes", "example.com/timer", "--namespace", self.name]
        self.tokens.add(TOKEN)
        # How many of the next log streams break after their first data.
        self.break_logs = 0

    def __enter__(self):
        super().__enter__()
        self._server.RequestHandlerClass = _Proxy
        self.api.post("/api/v1/namespaces", json={"metadata": {"name": self.name}}).raise_for_status()
        self.cluster.node.remotes[self.name] = self
        self.env = {"KUBECONFIG": str(self.cluster.kubeconfig(self.url))}
        return self

    def __exit__(self, *error):
        self.api.delete(f"/apis/batch/v1/namespaces/{self.name}/jobs?propagationPolicy=Background")
        super().__exit__(*error)

    def manifests(self):
        return self.api.get(f"/apis/batch/v1/namespaces/{self.name}/jobs").json()["items"]

    def pods(self):
        return self.api.get(f"/api/v1/namespaces/{self.name}/pods").json()["items"]

    def add(self, kind, name, **fields):
        """Create a core object, such as one of "secrets"."""
        body = {"metadata": {"name": name}, **fields}
        self.api.post(f"/api/v1/namespaces/{self.name}/{kind}", json=body).raise_for_status()

    def error(self, status, code, message, headers=None):
        return Reply(status, {"kind": "Status", "reason": code, "message": message, "code": status}, headers)

    def answer(self, method, target, headers, data):
        if target.endswith("/pods?limit=1"):
            # The look at the cluster before anything starts is no poll, and meets none of their faults.
            reply = self.api.get(target)
            return Reply(reply.status_code, reply.content)
        return super().answer(method, target, headers, data)

    @route("POST", f"({JOBS})", "start")
    def create(self, request, path):
        self._forward("POST", request, path)

    @route("GET", f"({JOBS}/[^/]+|{CORE}/(?:pods|events))", "read")
    def read(self, request, path):
        self._forward("GET", request, path)

    @route("DELETE", f"({JOBS}/[^/]+)", "cancel")
    def delete(self, request, path):
        self._forward("DELETE", request, path)

    @route("POST", f"({CORE}/secrets)", "secret")
    def create_secret(self, request, path):
        self._forward("POST", request, path)

    @route("PATCH", f"({CORE}/secrets/[^/]+)", "secret")
    def patch_secret(self, request, path):
        self._forward("PATCH", request, path)

    def _forward(self, method, request, path):
        headers = {"Content-Type": request.headers.get("Content-Type", "application/json")}
        reply = self.api.request(method, path, params=request.query, content=request.data, headers=headers)
        raise Reply(reply.status_code, reply.content)


class _Proxy(_Handler):
    def do_GET(self):
        if "/log?" not in self.path:
            return super().do_GET()
        remote, self.close_connection = self.server.cloud, True
        with suppress(httpx.HTTPError), remote.api.stream("GET", self.path, timeout=None) as reply:
            self.send_response(reply.status_code)
            self.send_header("Transfer-Encoding", "chunked")
            self.send_header("Connection", "close")
            self.end_headers()
            for data in filter(None, reply.iter_bytes()):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
                if remote.break_logs:
                    remote.break_logs -= 1
                    return None
            self.wfile.write(b"0\r\n\r\n")
        return None
