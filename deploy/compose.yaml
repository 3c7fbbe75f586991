# PostgreSQL, a server behind TLS, and two workers. Copy env.example to .env, fill it in, and run `docker compose up -d`.
name: remit

x-remit: &remit
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  env_file: .env
  environment:
    REMIT_DATABASE_URL: postgresql://remit:${POSTGRES_PASSWORD:?set it in .env}@database/remit
    REMIT_SECRETS_KEY: ${REMIT_SECRETS_KEY:?set it in .env}
    REMIT_MODEL: ${REMIT_MODEL:?set it in .env}
    # No port of the server is published, so only the proxy can tell it who the client is.
    FORWARDED_ALLOW_IPS: "*"
  volumes:
    - data:/data
    - ./config.toml:/data/home/config.toml:ro
  depends_on:
    database:
      condition: service_healthy
  init: true
  cap_drop: [ALL]
  # Docker's default profiles forbid the namespaces that Remit's own sandbox is made of. The server needs them too:
  # it scores evals, and gives a new goal private copies only if it could mount one itself.
  security_opt:
    - seccomp=unconfined
    - apparmor=${APPARMOR_PROFILE:-unconfined}
    - systempaths=unconfined
    - no-new-privileges=true
  stop_grace_period: 10m  # it stops as soon as its model calls in flight have finished
  restart: unless-stopped

services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: remit
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, remit]
      interval: 2s
      retries: 30
    restart: unless-stopped

  server:
    <<: *remit
    command: [serve, --host, 0.0.0.0, --no-worker]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8400/healthz')"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *remit
    command: [worker]
    deploy:
      replicas: 2

  proxy:
    image: caddy:2
    environment:
      REMIT_PUBLIC_URL: ${REMIT_PUBLIC_URL:?set it in .env}
    ports: ["80:80", "443:443"]
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data
    depends_on: [server]
    restart: unless-stopped

volumes:
  database:
  data:
  certificates:
