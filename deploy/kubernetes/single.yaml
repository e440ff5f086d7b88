# One cupo that keeps its counts on a volume. Set `image` to your build of the Dockerfile.
# Do not scale it: each pod would count alone. For several pods, see replicas.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cupo-rules
data:
  edge.yaml: |
    domain: edge
    descriptors:
      - key: remote_address
        rate_limit: {unit: minute, requests_per_unit: 600}
---
apiVersion: v1
kind: Service
metadata:
  name: cupo
spec:
  selector: {app.kubernetes.io/name: cupo}
  ports:
    - {name: grpc, port: 8081, appProtocol: grpc}
    - {name: http, port: 8080, appProtocol: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cupo
spec:
  serviceName: cupo
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: cupo}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cupo}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cupo
          image: registry.example.com/cupo:0.1.0
          command: [/bin/cupo, serve]
          args:
            - --rules=/etc/cupo/rules
            - --grpc=:8081
            - --http=:8080
            - --log-format=json
            - --max-counters=2000000
            - --data=/var/lib/cupo/data
          ports:
            - {name: grpc, containerPort: 8081}
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthcheck, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthcheck, port: http}
          # No CPU limit: a throttled process misses the gateway's deadline.
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Not through subPath, which never sees a change.
            - {name: rules, mountPath: /etc/cupo/rules, readOnly: true}
            - {name: data, mountPath: /var/lib/cupo}
      volumes:
        - {name: rules, configMap: {name: cupo-rules}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
