# The image of a Kubernetes work pool's worker and flow runs. From the repository's root:
#   docker build -f deployments/work-pool/Dockerfile -t example.com/platform/slotwise:0.1 .
FROM python:3.11-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client tini \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml requirements.lock README.md LICENSE /tmp/source/
COPY flows /tmp/source/flows
COPY slotwise /tmp/source/slotwise
# These drivers are PostgreSQL's. Add that of any other database which a SQLAlchemy block names.
RUN pip install --no-cache-dir --constraint /tmp/source/requirements.lock "/tmp/source[kubernetes,sqlalchemy]" \
    psycopg2-binary "psycopg[binary]" \
    && rm -rf /tmp/source

RUN useradd --create-home --uid 1000 slotwise
USER 1000
WORKDIR /home/slotwise

# The work pool gives its command as the container's arguments.
ENTRYPOINT ["tini", "--"]
