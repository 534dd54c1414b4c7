# The proxy with Redis. Its settings are in deploy/budgets.toml, and docs/deployment.md has the steps.
services:
  proxy:
    build: .
    command: ["--config", "/etc/ctxbudget/budgets.toml"]
    environment:
      CTXBUDGET_ADMIN_KEY: ${CTXBUDGET_ADMIN_KEY:?set it to a long random key for the console}
      CTXBUDGET__DEFAULT__SPEND__STORE: redis://redis:6379/0
      UPSTREAM_API_KEY: ${UPSTREAM_API_KEY:-}
    ports: ["127.0.0.1:8787:8787"]
    networks: [default, store]
    volumes:
      - ./deploy:/etc/ctxbudget:ro # the folder, so that a file which an editor replaces is still seen
      - proxy:/data
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 40s # above proxy.shutdown_s
    restart: unless-stopped
    depends_on:
      redis: { condition: service_healthy }

  redis:
    image: redis:7-alpine
    command: ["redis-server", "--appendonly", "yes"]
    networks: [store]
    volumes: ["redis:/data"]
    restart: unless-stopped
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 2s
      retries: 30

networks:
  store: { internal: true }

volumes:
  proxy:
  redis:
