# maybed with Prometheus. docs/deployment.md shows how to make the files in secrets/.
name: maybed

services:
  maybed:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      MAYBED_PASSWORD_FILE: /run/secrets/password
      MAYBED_READ_ONLY_PASSWORD_FILE: /run/secrets/read_only_password
      MAYBED_HTTP: 0.0.0.0:8674
    secrets: [password, read_only_password]
    # Docker's published ports pass by the host's firewall, so they start on loopback.
    ports: ["127.0.0.1:8673:8673", "127.0.0.1:8674:8674"]
    volumes: ["data:/data"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # For the last snapshot. Being killed sooner loses nothing, but makes the next start longer.
    stop_grace_period: 2m

  prometheus:
    image: prom/prometheus:v3.5.0
    secrets: [read_only_password]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - metrics:/prometheus
    restart: unless-stopped

secrets:
  password:
    file: secrets/password
  read_only_password:
    file: secrets/read_only_password

volumes:
  data:
  metrics:
