# Several cupos that share their counts through Valkey. Set `image` to your build of the Dockerfile, and first run:
#   kubectl create secret generic cupo-valkey --from-literal=password="$(openssl rand -hex 24)"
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
kind: Deployment
metadata:
  name: cupo
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0}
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
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: cupo}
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
            - --store=redis://cupo-valkey:6379
            - --store-password-file=/etc/cupo/valkey/password
            # Long enough for gateways to learn that a pod is leaving.
            - --drain=5s
            # Gateways keep their connections, so without this a new pod would get no calls.
            - --max-connection-age=5m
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
            - {name: valkey, mountPath: /etc/cupo/valkey, readOnly: true}
      volumes:
        - {name: rules, configMap: {name: cupo-rules}}
        - {name: valkey, secret: {secretName: cupo-valkey}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cupo
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: cupo}
---
# A single Valkey to start from. With a managed one, drop the rest of this file and change --store.
apiVersion: v1
kind: Service
metadata:
  name: cupo-valkey
spec:
  selector: {app.kubernetes.io/name: cupo-valkey}
  ports:
    - {name: tcp-valkey, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cupo-valkey
spec:
  serviceName: cupo-valkey
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: cupo-valkey}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cupo-valkey}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: valkey/valkey:8
          command: [valkey-server, --dir, /data, --appendonly, "yes", --requirepass, $(PASSWORD)]
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: cupo-valkey, key: password}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
