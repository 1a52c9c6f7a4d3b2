# docs/how-to/deploy.md explains this file. It needs PPLM_API_TOKEN and POSTGRES_PASSWORD.

x-pplm: &pplm
  build: .
  init: true
  restart: unless-stopped
  environment:
    PPLM_DATABASE_URL: postgresql://pplm@postgres/pplm
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD to a secret}
    PPLM_BROKER_URL: redis://redis:6379/0
    PPLM_API_TOKEN: ${PPLM_API_TOKEN:?set PPLM_API_TOKEN to a secret}
    PPLM_MODELS: ${PPLM_MODELS:-}
    PPLM_EXTRA_MODELS: ${PPLM_EXTRA_MODELS:-}
    PPLM_DTYPE: ${PPLM_DTYPE:-}
    PPLM_THREADS: ${PPLM_THREADS:-}
    PPLM_REMOTE_URL: ${PPLM_REMOTE_URL:-}
    PPLM_REMOTE_KEY: ${PPLM_REMOTE_KEY:-}
    PPLM_REMOTE_CONCURRENCY: ${PPLM_REMOTE_CONCURRENCY:-}
    PPLM_LEASE_SECONDS: ${PPLM_LEASE_SECONDS:-}
    PPLM_STALL_SECONDS: ${PPLM_STALL_SECONDS:-}
    PPLM_WEBHOOK_HOSTS: ${PPLM_WEBHOOK_HOSTS:-}
    PPLM_WEBHOOK_SECRET: ${PPLM_WEBHOOK_SECRET:-}
    PPLM_LOG_FORMAT: ${PPLM_LOG_FORMAT:-}
    HF_TOKEN: ${HF_TOKEN:-}
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

x-worker: &worker
  <<: *pplm
  command: [worker, --heartbeat-file, /tmp/heartbeat]
  stop_grace_period: 30s
  volumes:
    - models:/models
  healthcheck:
    test: [CMD-SHELL, find /tmp/heartbeat -mmin -1 | grep -q .]
    interval: 15s
    start_period: 60s

services:
  postgres:
    image: postgres:17-alpine
    shm_size: 256mb  # Parallel queries pass Docker's default of 64 MB.
    restart: unless-stopped
    environment:
      POSTGRES_USER: pplm
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD to a secret}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the image's first start runs a passing server on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, pplm]
      interval: 3s
      retries: 20

  # Holds nothing that SQL does not, so it has no volume.
  redis:
    image: redis:8-alpine
    restart: unless-stopped
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 3s
      retries: 20

  migrate:
    <<: *pplm
    command: [migrate]
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  api:
    <<: *pplm
    command: [api, --host, 0.0.0.0, --port, "8000"]
    ports:
      - ${PPLM_PUBLISH:-127.0.0.1:8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      start_period: 20s

  worker:
    <<: *worker

  # A worker for each card. It fails if it finds none.
  gpu-worker:
    <<: *worker
    command: [worker, --devices, cuda, --heartbeat-file, /tmp/heartbeat]
    profiles: [gpu]
    shm_size: 1gb  # NVIDIA advises more than Docker's default of 64 MB for torch.
    build:
      context: .
      args:
        TORCH_INDEX: ""
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${PPLM_GPU:-all}"]
              capabilities: [gpu]

volumes:
  postgres:
  models:
