---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: looppolicies.loopcar.io
spec:
  group: loopcar.io
  names:
    kind: LoopPolicy
    listKind: LoopPolicyList
    plural: looppolicies
    shortNames:
    - lp
    singular: looppolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.pods.selected
      name: Pods
      type: integer
    - jsonPath: .status.pods.healthy
      name: Healthy
      type: integer
    - jsonPath: .status.pods.updated
      name: Updated
      type: integer
    - jsonPath: .status.loops.total
      name: Loops
      type: integer
    - description: Percent
      jsonPath: .status.loops.utilizationPercent
      name: Utilization
      type: integer
    - jsonPath: .status.connections.active
      name: Connections
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.loops.lagP99
      name: Lag
      priority: 1
      type: string
    - jsonPath: .status.connections.rejected
      name: Rejected
      priority: 1
      type: integer
    - jsonPath: .status.pods.outdated
      name: Outdated
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          LoopPolicy configures the Loopcar sidecars of the pods that it selects, and reports their health.
          It does not ask for the sidecar: the label loopcar.io/inject=enabled on a namespace or a pod does.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Which pods the policy selects, and what it sets for them.
            nullable: true
            properties:
              connections:
                description: Limits and times the relayed connections.
                nullable: true
                properties:
                  connectTimeout:
                    description: 'How long the sidecar waits for a target to accept.
                      Default: 10s.'
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1ms to 1h
                      rule: duration(self) >= duration('1ms') && duration(self) <=
                        duration('1h')
                  drainTimeout:
                    description: 'How long a stopping sidecar waits for its connections
                      to end. Default: 5s.'
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 1h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('1h')
                  halfCloseTimeout:
                    description: 'Closes a connection that has been silent for this
                      long after one side has finished. 0s is never. Default: 5m.'
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  idleTimeout:
                    description: 'Closes a connection that has been silent both ways
                      for this long. 0s is never. Default: 0s.'
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  max:
                    description: 'The most connections towards the app. Default: what
                      the descriptor and memory limits allow.'
                    format: int32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  maxPerClient:
                    description: 'The most connections from one source address. Default:
                      no limit.'
                    format: int32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  ports:
                    description: Limits for single ports of the app, one entry a port.
                    items:
                      description: PortLimit limits the connections to one port of
                        the app.
                      properties:
                        exemptCIDRs:
                          description: Clients that this port's limits neither stop
                            nor count.
                          items:
                            description: CIDR is a range of IPv4 or IPv6 addresses.
                            maxLength: 43
                            type: string
                            x-kubernetes-validations:
                            - message: must be a CIDR, such as 10.0.0.0/8 or fd00::/8
                              rule: isCIDR(self)
                          maxItems: 16
                          type: array
                          x-kubernetes-list-type: atomic
                        max:
                          description: 'The most connections to this port. Default:
                            no limit.'
                          format: int32
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        maxNewPerSecond:
                          description: 'The most new connections to this port in a
                            second. Default: no limit.'
                          format: int32
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        maxPerClient:
                          description: 'The most connections to this port from one
                            source address. Default: no limit.'
                          format: int32
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        port:
                          description: The app's port. It cannot be 15400, 15401 or
                            15490.
                          format: int32
                          maximum: 65535
                          minimum: 1
                          type: integer
                          x-kubernetes-validations:
                          - message: 'must not be one of the sidecar''s own ports:
                              15400, 15401 and 15490'
                            rule: '!(self in [15400, 15401, 15490])'
                      required:
                      - port
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                    x-kubernetes-validations:
                    - message: two entries have the same port
                      rule: self.all(a, self.exists_one(b, a.port == b.port))
                type: object
              loop:
                description: Tunes each event loop.
                nullable: true
                properties:
                  ioRatio:
                    description: 'The percentage of a busy loop''s time that goes
                      to I/O rather than to tasks. Default: 50.'
                    format: int32
                    maximum: 100
                    minimum: 1
                    type: integer
                  rebuildThreshold:
                    description: 'The number of empty wake-ups in a row after which
                      the selector is rebuilt. 0 is never. Default: 512.'
                    format: int32
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  stallThreshold:
                    description: 'How long a loop may make no progress before it counts
                      as stalled. Default: 1s.'
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 10ms to 1h
                      rule: duration(self) >= duration('10ms') && duration(self) <=
                        duration('1h')
                type: object
              priority:
                description: |-
                  Where several policies set one field for a pod, the highest priority wins, then a policy
                  with a selector, then the first name. Default: 0.
                format: int32
                maximum: 1000000
                minimum: -1000000
                type: integer
              queues:
                description: Bounds everything that can wait.
                nullable: true
                properties:
                  acceptBacklog:
                    description: 'The kernel''s backlog for each listener, which net.core.somaxconn
                      caps. Default: 4096.'
                    format: int32
                    maximum: 65535
                    minimum: 1
                    type: integer
                  maxBufferedBytes:
                    anyOf:
                    - type: integer
                    - type: string
                    description: 'The most that the sidecar holds for all slow readers
                      together. Default: 16Mi.'
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size from 64Ki to 64Gi
                      rule: string(self).matches('^[0-9.]{1,18}([KMG]i|[mkMG])?$')
                        && !quantity(string(self)).isLessThan(quantity('64Ki')) &&
                        !quantity(string(self)).isGreaterThan(quantity('64Gi'))
                  maxPendingConnections:
                    description: |-
                      How many connections may wait, in order, behind each limit. The rest are reset. Those that wait
                      need memory and descriptors too: this lowers the default of connections.max, by at most half, and
                      the line of a port or a client may not take the last eighth of the room. Default: 0.
                    format: int32
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  maxPendingTasks:
                    description: 'The length of each loop''s task queue. Default:
                      4096.'
                    format: int32
                    maximum: 1048576
                    minimum: 16
                    type: integer
                  pendingTimeout:
                    description: 'How long a connection may wait behind a limit before
                      it is reset. Default: 5s.'
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1ms to 1h
                      rule: duration(self) >= duration('1ms') && duration(self) <=
                        duration('1h')
                  rejection:
                    description: 'What a full task queue does: Backoff pauses accepting,
                      and Reject resets the new connection. Default: Backoff.'
                    enum:
                    - Backoff
                    - Reject
                    type: string
                  writeBuffer:
                    description: |-
                      The water marks of one connection's unsent bytes. They merge as one field, and a mark given
                      alone moves the other where it must.
                    properties:
                      high:
                        anyOf:
                        - type: integer
                        - type: string
                        description: 'Reading from the other side pauses above this.
                          Default: 64Ki.'
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a size from 1Ki to 64Mi
                          rule: string(self).matches('^[0-9.]{1,18}([KMG]i|[mkMG])?$')
                            && !quantity(string(self)).isLessThan(quantity('1Ki'))
                            && !quantity(string(self)).isGreaterThan(quantity('64Mi'))
                      low:
                        anyOf:
                        - type: integer
                        - type: string
                        description: 'Reading from the other side resumes below this.
                          Default: 32Ki.'
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a size from 1Ki to 64Mi
                          rule: string(self).matches('^[0-9.]{1,18}([KMG]i|[mkMG])?$')
                            && !quantity(string(self)).isLessThan(quantity('1Ki'))
                            && !quantity(string(self)).isGreaterThan(quantity('64Mi'))
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-validations:
                    - fieldPath: .low
                      message: must not be above high
                      rule: '!has(self.low) || !has(self.high) || !(string(self.low)
                        + string(self.high)).matches(''^[0-9.kKMGim]{1,40}$'') ||
                        !quantity(string(self.low)).isGreaterThan(quantity(string(self.high)))'
                type: object
              selector:
                description: Selects pods of the policy's namespace by label. Unset
                  or empty selects all of them.
                properties:
                  matchExpressions:
                    description: Requirements that a pod's labels must all meet.
                    items:
                      description: Requirement relates a label to a set of values.
                      properties:
                        key:
                          description: The label's name.
                          maxLength: 317
                          type: string
                          x-kubernetes-validations:
                          - message: must be a label name, such as app or example.com/tier
                            rule: '!format.qualifiedName().validate(self).hasValue()'
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            description: LabelValue is the value of a label.
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: must be given for In and NotIn, and left out for
                          Exists and DoesNotExist
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      description: LabelValue is the value of a label.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that a pod must have.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: every key must be a label name, such as app or example.com/tier
                      rule: self.all(key, !format.qualifiedName().validate(key).hasValue())
                type: object
                x-kubernetes-map-type: atomic
              sidecar:
                description: Configures the sidecar's container.
                nullable: true
                properties:
                  logLevel:
                    description: 'The least severe level that is logged. Debug adds
                      a line for each connection. Default: Info.'
                    enum:
                    - Debug
                    - Info
                    - Error
                    type: string
                  resources:
                    description: |-
                      The container's resources, which are then fitted to the pod and to the namespace's LimitRange.
                      A running pod keeps those that it was created with. Default: as the operator was installed.
                    nullable: true
                    properties:
                      limits:
                        description: What the container may use at most.
                        nullable: true
                        properties:
                          cpu:
                            anyOf:
                            - type: integer
                            - type: string
                            description: In cores. It also sets the default number
                              of workers.
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                            x-kubernetes-validations:
                            - message: must be an amount of CPU from 10m to 64
                              rule: string(self).matches('^[0-9.]{1,18}([KMG]i|[mkMG])?$')
                                && !quantity(string(self)).isLessThan(quantity('10m'))
                                && !quantity(string(self)).isGreaterThan(quantity('64'))
                          memory:
                            anyOf:
                            - type: integer
                            - type: string
                            description: In bytes. The sidecar admits no more connections
                              than fit in it.
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                            x-kubernetes-validations:
                            - message: must be a size from 64Mi to 256Gi
                              rule: string(self).matches('^[0-9.]{1,18}([KMG]i|[mkMG])?$')
                                && !quantity(string(self)).isLessThan(quantity('64Mi'))
                                && !quantity(string(self)).isGreaterThan(quantity('256Gi'))
                        type: object
                      requests:
                        description: What the scheduler reserves.
                        nullable: true
                        properties:
                          cpu:
                            anyOf:
                            - type: integer
                            - type: string
                            description: In cores.
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                            x-kubernetes-validations:
                            - message: must be an amount of CPU from 0 to 64
                              rule: string(self).matches('^[0-9.]{1,18}([KMG]i|[mkMG])?$')
                                && !quantity(string(self)).isLessThan(quantity('0'))
                                && !quantity(string(self)).isGreaterThan(quantity('64'))
                          memory:
                            anyOf:
                            - type: integer
                            - type: string
                            description: In bytes.
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                            x-kubernetes-validations:
                            - message: must be a size from 0 to 256Gi
                              rule: string(self).matches('^[0-9.]{1,18}([KMG]i|[mkMG])?$')
                                && !quantity(string(self)).isLessThan(quantity('0'))
                                && !quantity(string(self)).isGreaterThan(quantity('256Gi'))
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .requests.cpu
                      message: must not be above limits.cpu
                      rule: '!has(self.requests) || !has(self.requests.cpu) || !has(self.limits)
                        || !has(self.limits.cpu) || !(string(self.requests.cpu) +
                        string(self.limits.cpu)).matches(''^[0-9.kKMGim]{1,40}$'')
                        || !quantity(string(self.requests.cpu)).isGreaterThan(quantity(string(self.limits.cpu)))'
                    - fieldPath: .requests.memory
                      message: must not be above limits.memory
                      rule: '!has(self.requests) || !has(self.requests.memory) ||
                        !has(self.limits) || !has(self.limits.memory) || !(string(self.requests.memory)
                        + string(self.limits.memory)).matches(''^[0-9.kKMGim]{1,40}$'')
                        || !quantity(string(self.requests.memory)).isGreaterThan(quantity(string(self.limits.memory)))'
                type: object
              threads:
                description: Sizes the event loop group.
                nullable: true
                properties:
                  boss:
                    description: 'The number of acceptor loops. With 0 the workers
                      accept for themselves. Default: 0.'
                    format: int32
                    maximum: 8
                    minimum: 0
                    type: integer
                  chooser:
                    description: 'Which worker gets a new connection. Default: LeastConnections.'
                    enum:
                    - LeastConnections
                    - RoundRobin
                    type: string
                  workers:
                    description: 'The number of relaying loops. Default: the container''s
                      CPU limit, rounded up, or 1 without one.'
                    format: int32
                    maximum: 64
                    minimum: 1
                    type: integer
                type: object
              traffic:
                description: Says which connections reach the sidecar.
                nullable: true
                properties:
                  inbound:
                    description: Selects the captured connections to the pod.
                    nullable: true
                    properties:
                      enabled:
                        description: 'Whether they are captured. Default: true.'
                        type: boolean
                      excludePorts:
                        description: Ports of the app that are reached directly.
                        items:
                          description: Port is a TCP port.
                          format: int32
                          maximum: 65535
                          minimum: 1
                          type: integer
                        maxItems: 128
                        type: array
                        x-kubernetes-list-type: atomic
                    type: object
                  mode:
                    description: |-
                      Transparent captures traffic, and needs NET_ADMIN. Explicit relays routes alone, and needs no
                      capability. Auto is Transparent where the namespace's Pod Security level allows it. A running
                      pod keeps the mode that it was created with. Default: Auto.
                    enum:
                    - Auto
                    - Transparent
                    - Explicit
                    type: string
                  onSidecarFailure:
                    description: |-
                      What new connections meet while a Transparent sidecar is down: with Bypass they flow directly,
                      and with Block they are refused. Default: Bypass.
                    enum:
                    - Bypass
                    - Block
                    type: string
                  outbound:
                    description: Selects the captured connections from the pod.
                    nullable: true
                    properties:
                      enabled:
                        description: 'Whether they are captured. A captured connection
                          to a dead target succeeds and is then reset. Default: false.'
                        type: boolean
                      excludeCIDRs:
                        description: Destinations that are dialled directly.
                        items:
                          description: CIDR is a range of IPv4 or IPv6 addresses.
                          maxLength: 43
                          type: string
                          x-kubernetes-validations:
                          - message: must be a CIDR, such as 10.0.0.0/8 or fd00::/8
                            rule: isCIDR(self)
                        maxItems: 128
                        type: array
                        x-kubernetes-list-type: atomic
                      excludePorts:
                        description: Destination ports that are dialled directly.
                        items:
                          description: Port is a TCP port.
                          format: int32
                          maximum: 65535
                          minimum: 1
                          type: integer
                        maxItems: 128
                        type: array
                        x-kubernetes-list-type: atomic
                    type: object
                  routes:
                    description: Listening ports that the sidecar relays to a target,
                      in any mode. Names and listening ports are unique.
                    items:
                      description: Route relays one listening port to one target.
                      properties:
                        listen:
                          description: Where the sidecar listens.
                          properties:
                            host:
                              description: 'An IP address. Default: every address.'
                              maxLength: 45
                              type: string
                              x-kubernetes-validations:
                              - message: must be an IP address
                                rule: size(self) == 0 || isIP(self)
                            port:
                              description: The port. It cannot be 15400, 15401 or
                                15490.
                              format: int32
                              maximum: 65535
                              minimum: 1
                              type: integer
                              x-kubernetes-validations:
                              - message: 'must not be one of the sidecar''s own ports:
                                  15400, 15401 and 15490'
                                rule: '!(self in [15400, 15401, 15490])'
                          required:
                          - port
                          type: object
                        name:
                          description: 'Names the route: lower-case letters, digits
                            and inner hyphens.'
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        proxyProtocol:
                          description: HAProxy's PROXY protocol.
                          properties:
                            accept:
                              description: 'Demands a version 1 or 2 header from every
                                client. Default: false.'
                              type: boolean
                            send:
                              description: 'Writes a version 2 header to the target.
                                Default: false.'
                              type: boolean
                          type: object
                        target:
                          description: Where it connects.
                          properties:
                            host:
                              description: |-
                                An IP address or a host name. With a loopback address the app sees every client as local, and
                                many apps trust local clients. Default: the address that the client dialled.
                              maxLength: 253
                              type: string
                              x-kubernetes-validations:
                              - message: must be an IP address or a host name, without
                                  a port or brackets
                                rule: self.matches('^([A-Za-z0-9_][A-Za-z0-9_.-]*)?$')
                                  || isIP(self)
                            port:
                              description: The port. It cannot be 15400, 15401 or
                                15490 unless host is set.
                              format: int32
                              maximum: 65535
                              minimum: 1
                              type: integer
                          required:
                          - port
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .port
                            message: 'must not be one of the sidecar''s own ports:
                              15400, 15401 and 15490'
                            rule: (has(self.host) && size(self.host) > 0) || !(self.port
                              in [15400, 15401, 15490])
                      required:
                      - listen
                      - name
                      - target
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                    x-kubernetes-validations:
                    - message: two routes have the same name
                      rule: self.all(a, self.exists_one(b, a.name == b.name))
                    - message: two routes have the same listen.port
                      rule: self.all(a, self.exists_one(b, a.listen.port == b.listen.port))
                type: object
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the selected pods' sidecars report.
            properties:
              conditions:
                description: 'Applied: every selected pod runs the policy. Healthy:
                  every sidecar reports good health. Ready: both hold.'
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              connections:
                description: Sums up the connections of the sidecars that answer.
                properties:
                  active:
                    description: Open connections.
                    format: int64
                    type: integer
                  pending:
                    description: Connections that wait behind a limit.
                    format: int64
                    type: integer
                  rejected:
                    description: Connections that were refused. It includes pods that
                      have gone.
                    format: int64
                    type: integer
                type: object
              lastUpdateTime:
                description: |-
                  When the operator last wrote this status. While the policy has pods that is at least every
                  5 minutes, so an older time means that the operator is down.
                format: date-time
                type: string
              loops:
                description: Sums up the event loops of the sidecars that answer.
                properties:
                  lagP99:
                    description: How long ready work waited, at the 99th percentile,
                      on the loop where it waited longest.
                    maxLength: 32
                    type: string
                  pendingTasks:
                    description: Tasks in the loops' queues.
                    format: int64
                    type: integer
                  rejectedTasks:
                    description: Tasks that met a full queue. It includes pods that
                      have gone.
                    format: int64
                    type: integer
                  selectorRebuilds:
                    description: Times that a loop replaced its selector. It includes
                      pods that have gone.
                    format: int64
                    type: integer
                  stalled:
                    description: Loops that have made no progress for stallThreshold.
                    format: int32
                    type: integer
                  total:
                    description: Boss and worker loops.
                    format: int32
                    type: integer
                  utilizationPercent:
                    description: The mean share of the last few seconds for which
                      the workers were busy.
                    format: int32
                    type: integer
                type: object
              observedGeneration:
                description: The generation of the spec that this status describes;
                  -1 until the operator has seen the policy.
                format: int64
                type: integer
              pods:
                description: Counts the pods.
                properties:
                  healthy:
                    description: Injected pods that report good health.
                    format: int32
                    type: integer
                  injected:
                    description: Selected pods that have the sidecar.
                    format: int32
                    type: integer
                  outdated:
                    description: Injected pods whose sidecar image is not the one
                      that the operator now injects. They keep working.
                    format: int32
                    type: integer
                  selected:
                    description: Pods that match the selector and ask for the sidecar,
                      less those that cannot have it, are terminating or have finished.
                    format: int32
                    type: integer
                  updated:
                    description: Injected pods that report the current settings and
                      need no restart.
                    format: int32
                    type: integer
                type: object
              problems:
                description: What is wrong now, worst first. Where there are more
                  than 10, each reason is listed before any is repeated.
                items:
                  description: Problem is something that is wrong with one pod.
                  properties:
                    message:
                      description: What happened, and what to do.
                      maxLength: 512
                      type: string
                    pod:
                      description: The pod's name.
                      maxLength: 253
                      type: string
                    reason:
                      description: The kind of problem, as the troubleshooting guide
                        lists it.
                      maxLength: 64
                      type: string
                  required:
                  - message
                  - pod
                  - reason
                  type: object
                maxItems: 10
                type: array
                x-kubernetes-list-type: atomic
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
