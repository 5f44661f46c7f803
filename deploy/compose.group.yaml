# A group of three nodes: docker compose -f compose.group.yaml up -d
#
# It needs the files password and cluster_password in secrets/, made as docs/deployment.md shows.
# On one machine a group outlives a node's crash or upgrade, but not the machine's.
name: maybed-group

x-settings: &settings
  MAYBED_PEERS: maybed-1:8673,maybed-2:8673,maybed-3:8673
  MAYBED_PASSWORD_FILE: /run/secrets/password
  MAYBED_CLUSTER_PASSWORD_FILE: /run/secrets/cluster_password
  MAYBED_HTTP: 0.0.0.0:8674
  # The default suits a server that has the machine to itself.
  MAYBED_MAX_MEMORY: ${MAYBED_MAX_MEMORY:-1GiB}

x-node: &node
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  secrets: [password, cluster_password]
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # For the last snapshot. Being killed sooner loses nothing, but makes the next start longer.
  stop_grace_period: 2m

# Docker's published ports pass by the host's firewall, so they start on loopback.
services:
  maybed-1:
    <<: *node
    environment:
      <<: *settings
      MAYBED_ADVERTISE: maybed-1:8673
      MAYBED_REDIS_CLUSTER_ANNOUNCE: 127.0.0.1:8715
    ports: ["127.0.0.1:8713:8673", "127.0.0.1:8714:8674", "127.0.0.1:8715:18673"]
    volumes: ["data-1:/data"]

  maybed-2:
    <<: *node
    environment:
      <<: *settings
      MAYBED_ADVERTISE: maybed-2:8673
      MAYBED_REDIS_CLUSTER_ANNOUNCE: 127.0.0.1:8725
    ports: ["127.0.0.1:8723:8673", "127.0.0.1:8724:8674", "127.0.0.1:8725:18673"]
    volumes: ["data-2:/data"]

  maybed-3:
    <<: *node
    environment:
      <<: *settings
      MAYBED_ADVERTISE: maybed-3:8673
      MAYBED_REDIS_CLUSTER_ANNOUNCE: 127.0.0.1:8735
    ports: ["127.0.0.1:8733:8673", "127.0.0.1:8734:8674", "127.0.0.1:8735:18673"]
    volumes: ["data-3:/data"]

secrets:
  password:
    file: secrets/password
  cluster_password:
    file: secrets/cluster_password

volumes:
  data-1:
  data-2:
  data-3:
