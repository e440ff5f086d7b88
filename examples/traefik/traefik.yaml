# Traefik in front of ../site.yaml: client -> :10000 -> a backend on :10002, with decisions from cupo on :8080.
#   cd examples/traefik && traefik --configFile traefik.yaml
global: {checkNewVersion: false, sendAnonymousUsage: false}
entryPoints:
  web: {address: "127.0.0.1:10000"}
providers:
  file: {filename: routes.yaml}
