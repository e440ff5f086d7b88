http:
  middlewares:
    cupo:
      forwardAuth:
        address: http://127.0.0.1:8080/check/site
        # Traefik writes X-Forwarded-For, -Method and -Uri itself.
        trustForwardHeader: false
        # Of the client's headers cupo sees only these. Add any that `from_request` reads; an empty list passes all.
        authRequestHeaders: [User-Agent]
        maxResponseBodySize: 65536
  routers:
    site: {rule: "PathPrefix(`/`)", middlewares: [cupo], service: backend}
  services:
    backend:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:10002"}]
