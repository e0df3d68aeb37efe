# Set POSTGRES_PASSWORD and BUDGET_BANDIT_API_KEYS first, for example in .env. Neither has a default.
x-app: &app
  build: .
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]  # for large uploads
  stop_grace_period: 30s
  depends_on:
    postgres:
      condition: service_healthy

x-database: &database
  DATABASE_URL: postgresql://bandit@postgres/bandit
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: bandit
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=bandit]
      interval: 5s
      retries: 20

  api:
    <<: *app
    command: [serve, --host, 0.0.0.0, --no-worker]
    environment:
      <<: *database
      BUDGET_BANDIT_API_KEYS: ${BUDGET_BANDIT_API_KEYS:?set BUDGET_BANDIT_API_KEYS}
      BUDGET_BANDIT_READ_KEYS: ${BUDGET_BANDIT_READ_KEYS:-}
      BUDGET_BANDIT_PATH_PREFIX: ${BUDGET_BANDIT_PATH_PREFIX:-}
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/ready')"]
      interval: 10s
      start_period: 60s

  worker:
    <<: *app
    command: [worker]
    environment:
      <<: *database
      BUDGET_BANDIT_REFIT_CRON: ${BUDGET_BANDIT_REFIT_CRON:-}
      BUDGET_BANDIT_WORKER_PROCESSES: ${BUDGET_BANDIT_WORKER_PROCESSES:-}
    healthcheck:
      test: [CMD, python, -c, "import os, psycopg; psycopg.connect(os.environ['DATABASE_URL'])"]
      interval: 30s

volumes:
  postgres:
