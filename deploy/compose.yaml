# A daemon, and a Prometheus server that scrapes it, at http://localhost:9090:
#   docker compose -f deploy/compose.yaml up --build --detach
# Add -f deploy/compose.nvidia.yaml to give the daemon the host's GPUs.
name: parityd

services:
  parityd:
    image: parityd
    build: {context: .., dockerfile: deploy/Dockerfile}
    environment:
      # Reachable from the containers in this file, and from this host through the port below.
      PARITYD_LISTEN: 0.0.0.0:7316
      PARITYD_INSECURE: "true"
      PARITYD_METRICS_LISTEN: 0.0.0.0:9316
    ports: ["127.0.0.1:7316:7316"]
    volumes: ["socket:/run/parityd", "kernels:/var/cache/parityd"]
    read_only: true
    tmpfs: ["/tmp:mode=1777"]  # AMD's kernel compiler writes temporary files.
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 30s

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./monitoring:/etc/prometheus:ro", "metrics:/prometheus"]
    restart: unless-stopped

volumes:
  socket:
  kernels:
  metrics:
