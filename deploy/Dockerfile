# Build from the root of the repository: docker build -f deploy/Dockerfile -t remit .
FROM python:3.11-slim

# Add the programs that your agents' commands and verifiers need.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[postgres,otel]" \
    && useradd --create-home --uid 1000 remit \
    && install --directory --owner remit --mode 700 /data /data/home /data/workspaces

USER 1000
WORKDIR /home/remit
ENV REMIT_HOME=/data/home REMIT_WORKSPACES=/data/workspaces
VOLUME /data
EXPOSE 8400
ENTRYPOINT ["remit"]
CMD ["serve", "--host", "0.0.0.0"]
