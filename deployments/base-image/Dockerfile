# The image of `base` tasks. From the repository's root:
#   docker build -f deployments/base-image/Dockerfile -t example.com/platform/slotwise-base:0.1 .
FROM python:3.11-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client tini \
    && rm -rf /var/lib/apt/lists/*

COPY requirements.lock /tmp/requirements.lock
RUN pip install --no-cache-dir --constraint /tmp/requirements.lock pandas

COPY slotwise/services/containers/entrypoint.py /opt/slotwise/entrypoint.py

RUN useradd --create-home --uid 1000 task
USER 1000
WORKDIR /home/task

# As process 1, Python would ignore the SIGTERM of a cancel.
ENTRYPOINT ["tini", "-g", "--", "python", "-P", "/opt/slotwise/entrypoint.py"]
