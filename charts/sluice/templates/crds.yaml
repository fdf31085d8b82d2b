# Generated from crds/src by `make generate`. Do not edit.
{{- if .Values.crds.enabled }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: ratelimits.sluice.dev
spec:
  group: sluice.dev
  names:
    categories:
    - sluice
    kind: RateLimit
    plural: ratelimits
    singular: ratelimit
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.pods
      name: Pods
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A RateLimit limits the rate, the concurrency or the total number of requests to
          the selected pods.
        properties:
          spec:
            description: The rules that limit requests, and the pods that enforce them.
            properties:
              identity:
                description: >-
                  How clients are authenticated. This field is required if a rule uses jwtClaim,
                  jwtClaims or session.
                nullable: true
                properties:
                  jwt:
                    description: "How the JSON Web Token in the header \"Authorization: Bearer\" is verified. A request whose token fails any check is treated as having no claims. Set exactly one of jwksURL and secretRef."
                    nullable: true
                    properties:
                      audience:
                        description: >-
                          The value that the aud claim must contain. If omitted, the audience is not
                          checked.
                        nullable: true
                        type: string
                      caSecretRef:
                        description: >-
                          The Secret entry with the PEM bundle of CA certificates to trust for jwksURL.
                          If omitted, the public root CAs are trusted.
                        nullable: true
                        properties:
                          key:
                            description: The key of the entry in the Secret.
                            type: string
                          name:
                            description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      issuer:
                        description: The value that the iss claim must equal. If omitted, the issuer is not checked.
                        nullable: true
                        type: string
                      jwksURL:
                        description: The URL of the issuer's JSON Web Key Set, which holds its public keys.
                        nullable: true
                        type: string
                      secretRef:
                        description: The Secret entry with the shared secret of HS256, HS384 or HS512 tokens.
                        nullable: true
                        properties:
                          key:
                            description: The key of the entry in the Secret.
                            type: string
                          name:
                            description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                            type: string
                        required:
                        - key
                        - name
                        type: object
                    type: object
                  session:
                    description: >-
                      How a session token is looked up in the application's session store. Sluice
                      only reads the store.
                    nullable: true
                    properties:
                      keyPrefix:
                        description: >-
                          The non-empty prefix of the session keys. A session's Redis key is this prefix
                          followed by the token, and its value must be a hash, or a string that contains a
                          JSON object.
                        type: string
                      redis:
                        description: The Redis that stores the sessions.
                        properties:
                          caSecretRef:
                            description: >-
                              The Secret entry with the PEM bundle of CA certificates to trust. It requires
                              rediss:// URLs. If omitted, the public root CAs are trusted.
                            nullable: true
                            properties:
                              key:
                                description: The key of the entry in the Secret.
                                type: string
                              name:
                                description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          cluster:
                            description: The seed nodes of a Redis Cluster.
                            nullable: true
                            properties:
                              nodes:
                                description: >-
                                  The URLs of 1 to 64 cluster nodes, such as redis://host:6379. The other nodes
                                  are discovered from them.
                                items:
                                  type: string
                                maxItems: 64
                                minItems: 1
                                type: array
                            required:
                            - nodes
                            type: object
                          passwordSecretRef:
                            description: The Secret entry with the password of the servers that store the data.
                            nullable: true
                            properties:
                              key:
                                description: The key of the entry in the Secret.
                                type: string
                              name:
                                description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          sentinel:
                            description: The Redis Sentinels that report the address of the primary.
                            nullable: true
                            properties:
                              master:
                                description: The name under which the Sentinels monitor the primary.
                                type: string
                              nodes:
                                description: >-
                                  The URLs of 1 to 64 Sentinels, such as redis://host:26379. With rediss://, the
                                  connection to the primary also uses TLS.
                                items:
                                  type: string
                                maxItems: 64
                                minItems: 1
                                type: array
                              passwordSecretRef:
                                description: The Secret entry with the password of the Sentinels themselves.
                                nullable: true
                                properties:
                                  key:
                                    description: The key of the entry in the Secret.
                                    type: string
                                  name:
                                    description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - master
                            - nodes
                            type: object
                          url:
                            description: >-
                              The URL of a single server, such as redis://host:6379. Use rediss:// for TLS.
                              Set exactly one of url, sentinel and cluster.
                            nullable: true
                            type: string
                          username:
                            description: The ACL username. If omitted, the default user is used.
                            nullable: true
                            type: string
                        type: object
                      token:
                        description: >-
                          The header, cookie or query parameter that carries the session token. A leading
                          "Bearer " is removed from the value.
                        properties:
                          clientIP:
                            additionalProperties: false
                            description: Set this field to {} to use the client's IP address, or its /64 prefix for IPv6.
                            nullable: true
                            type: object
                          cookie:
                            description: The name of the cookie whose value is used.
                            nullable: true
                            type: string
                          header:
                            description: The name of the header whose value is used.
                            nullable: true
                            type: string
                          jwtClaim:
                            description: >-
                              The name of the claim whose value is used, from the client's verified JWT. This
                              field requires spec.identity.jwt.
                            nullable: true
                            type: string
                          path:
                            additionalProperties: false
                            description: Set this field to {} to use the whole normalised path.
                            nullable: true
                            type: object
                          pathParam:
                            description: >-
                              The name of the path parameter whose value is used. A Template or
                              RegularExpression path in matches must capture it.
                            nullable: true
                            type: string
                          query:
                            description: The name of the query parameter whose value is used.
                            nullable: true
                            type: string
                          session:
                            description: >-
                              The name of the session field whose value is used. This field requires
                              spec.identity.session.
                            nullable: true
                            type: string
                        type: object
                    required:
                    - keyPrefix
                    - redis
                    - token
                    type: object
                type: object
              mode:
                default: Enforce
                description: >-
                  Whether the rules take effect. Enforce, the default, rejects requests that
                  exceed a limit. DryRun counts those requests in the metrics, but forwards every
                  request without delay. Disabled turns the rules off.
                enum:
                - Enforce
                - DryRun
                - Disabled
                type: string
              onStoreFailure:
                default: LocalShare
                description: >-
                  What Global rules do while Redis is unavailable. With LocalShare, the default,
                  each pod enforces the limit divided by the number of ready pods. Allow admits
                  every request (fail open), and Deny rejects every request (fail closed).
                enum:
                - LocalShare
                - Allow
                - Deny
                type: string
              redis:
                description: >-
                  The Redis that stores the counters of Global rules. If omitted, the chart's
                  Redis for limits is used, and Stock rules use the chart's ledger.
                nullable: true
                properties:
                  caSecretRef:
                    description: >-
                      The Secret entry with the PEM bundle of CA certificates to trust. It requires
                      rediss:// URLs. If omitted, the public root CAs are trusted.
                    nullable: true
                    properties:
                      key:
                        description: The key of the entry in the Secret.
                        type: string
                      name:
                        description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  cluster:
                    description: The seed nodes of a Redis Cluster.
                    nullable: true
                    properties:
                      nodes:
                        description: >-
                          The URLs of 1 to 64 cluster nodes, such as redis://host:6379. The other nodes
                          are discovered from them.
                        items:
                          type: string
                        maxItems: 64
                        minItems: 1
                        type: array
                    required:
                    - nodes
                    type: object
                  passwordSecretRef:
                    description: The Secret entry with the password of the servers that store the data.
                    nullable: true
                    properties:
                      key:
                        description: The key of the entry in the Secret.
                        type: string
                      name:
                        description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  sentinel:
                    description: The Redis Sentinels that report the address of the primary.
                    nullable: true
                    properties:
                      master:
                        description: The name under which the Sentinels monitor the primary.
                        type: string
                      nodes:
                        description: >-
                          The URLs of 1 to 64 Sentinels, such as redis://host:26379. With rediss://, the
                          connection to the primary also uses TLS.
                        items:
                          type: string
                        maxItems: 64
                        minItems: 1
                        type: array
                      passwordSecretRef:
                        description: The Secret entry with the password of the Sentinels themselves.
                        nullable: true
                        properties:
                          key:
                            description: The key of the entry in the Secret.
                            type: string
                          name:
                            description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                            type: string
                        required:
                        - key
                        - name
                        type: object
                    required:
                    - master
                    - nodes
                    type: object
                  url:
                    description: >-
                      The URL of a single server, such as redis://host:6379. Use rediss:// for TLS.
                      Set exactly one of url, sentinel and cluster.
                    nullable: true
                    type: string
                  username:
                    description: The ACL username. If omitted, the default user is used.
                    nullable: true
                    type: string
                type: object
              responseHeaders:
                default: XRateLimit
                description: >-
                  The rate-limit headers that are added to responses. XRateLimit, the default,
                  adds X-RateLimit-Limit, X-RateLimit-Remaining and X-RateLimit-Reset. IETF adds the
                  RateLimit and RateLimit-Policy headers of IETF draft 12. None adds neither set.
                enum:
                - XRateLimit
                - IETF
                - None
                type: string
              rules:
                description: >-
                  A list of 1 to 2000 rules. A request counts against every rule that it matches.
                  If any of those rules rejects the request, it counts against none of them.
                items:
                  description: One limit, and the requests that it applies to.
                  properties:
                    algorithm:
                      default: TokenBucket
                      description: >-
                        How requests are counted. TokenBucket, the default, refills at a constant rate
                        and admits up to burst requests at once. FixedWindow counts in windows that are
                        aligned to the Unix epoch. SlidingWindow never admits more than limit in any
                        interval of length window. LeakyBucket admits requests at even intervals and queues
                        the excess. WarmUp starts at a reduced rate after an idle period. Concurrency
                        limits the requests in flight. Stock admits limit requests in total, never refills,
                        and requires a ledger.
                      enum:
                      - TokenBucket
                      - FixedWindow
                      - SlidingWindow
                      - LeakyBucket
                      - WarmUp
                      - Concurrency
                      - Stock
                      type: string
                    burst:
                      description: >-
                        The number of requests that are admitted at once after an idle period, from 1
                        to 1000000000. Only TokenBucket and WarmUp accept it. For TokenBucket it defaults
                        to limit. For WarmUp it defaults to a tenth of limit but at least 2, or to 1 if
                        maxWait is above 0s.
                      format: uint32
                      maximum: 1000000000.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    coldFactor:
                      description: >-
                        The factor by which a WarmUp rule's rate is reduced after an idle period, from
                        1 to 100. Defaults to 3. No other algorithm accepts this field.
                      format: uint8
                      maximum: 100.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    consistency:
                      default: Leased
                      description: >-
                        How a Global rule uses Redis. With Leased, the default, a pod prefetches the
                        tokens of a busy key shortly before it needs them. Strict calls Redis for every
                        request. Neither setting exceeds the limit.
                      enum:
                      - Leased
                      - Strict
                      type: string
                    cost:
                      description: "The number of tokens that one request consumes. It is a positive integer, or a key part that holds one, such as {query: qty}. The cost is 1 if this field is omitted or the request lacks the value."
                      x-kubernetes-preserve-unknown-fields: true
                    except:
                      default: []
                      description: >-
                        A list of up to 64 conditions. A request that satisfies any of them is exempt
                        from the rule, even if it satisfies matches.
                      items:
                        description: >-
                          A set of conditions on a request. A request matches when it satisfies every
                          field that is set.
                        properties:
                          headers:
                            description: >-
                              The headers that the request must have, each with a matching value. At most 64
                              are allowed.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          host:
                            description: >-
                              The host, without a port. The comparison is case-insensitive, and a leading
                              "*." matches any subdomain.
                            nullable: true
                            type: string
                          jwtClaims:
                            description: >-
                              The claims that the client's verified JWT must have, each with a matching
                              value. At most 64 are allowed. This field requires spec.identity.jwt.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          method:
                            description: The HTTP method, in upper case. GET also matches HEAD.
                            nullable: true
                            type: string
                          path:
                            description: >-
                              The condition on the path. The request's path is percent-decoded and normalised
                              first, and the comparison is case-insensitive.
                            nullable: true
                            properties:
                              type:
                                default: PathPrefix
                                description: >-
                                  How value is compared with the path. PathPrefix, the default, matches whole
                                  leading segments. Exact matches the whole path. Template matches the whole path, and
                                  a segment such as {id} captures any one segment. RegularExpression must match
                                  the whole path, and its named groups are captured.
                                enum:
                                - PathPrefix
                                - Exact
                                - Template
                                - RegularExpression
                                type: string
                              value:
                                description: The path, template or regular expression.
                                type: string
                            required:
                            - value
                            type: object
                          queryParams:
                            description: >-
                              The query parameters that the request must have, each with a matching value. At
                              most 64 are allowed.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          sourceCIDRs:
                            description: >-
                              A list of 1 to 64 CIDRs or IP addresses. The client's IP address must be in one
                              of them.
                            items:
                              type: string
                            maxItems: 64
                            minItems: 1
                            nullable: true
                            type: array
                        type: object
                      maxItems: 64
                      type: array
                    key:
                      default: []
                      description: >-
                        The parts of a request, up to 64, that together form its key. Each key has its
                        own counter. If omitted, all requests share one counter.
                      items:
                        description: The source of one part of a key. Set exactly one field.
                        properties:
                          clientIP:
                            additionalProperties: false
                            description: Set this field to {} to use the client's IP address, or its /64 prefix for IPv6.
                            nullable: true
                            type: object
                          cookie:
                            description: The name of the cookie whose value is used.
                            nullable: true
                            type: string
                          header:
                            description: The name of the header whose value is used.
                            nullable: true
                            type: string
                          jwtClaim:
                            description: >-
                              The name of the claim whose value is used, from the client's verified JWT. This
                              field requires spec.identity.jwt.
                            nullable: true
                            type: string
                          path:
                            additionalProperties: false
                            description: Set this field to {} to use the whole normalised path.
                            nullable: true
                            type: object
                          pathParam:
                            description: >-
                              The name of the path parameter whose value is used. A Template or
                              RegularExpression path in matches must capture it.
                            nullable: true
                            type: string
                          query:
                            description: The name of the query parameter whose value is used.
                            nullable: true
                            type: string
                          session:
                            description: >-
                              The name of the session field whose value is used. This field requires
                              spec.identity.session.
                            nullable: true
                            type: string
                        type: object
                      maxItems: 64
                      type: array
                    limit:
                      description: >-
                        The number of requests that are admitted per window, from 1 to 1000000000. For
                        Concurrency it is the number in flight. For Stock it is the total, and may be 0.
                      format: uint32
                      maximum: 1000000000.0
                      minimum: 0.0
                      type: integer
                    matches:
                      description: >-
                        A list of 1 to 64 conditions. The rule applies to a request that satisfies any
                        of them. If omitted, the rule applies to every request.
                      items:
                        description: >-
                          A set of conditions on a request. A request matches when it satisfies every
                          field that is set.
                        properties:
                          headers:
                            description: >-
                              The headers that the request must have, each with a matching value. At most 64
                              are allowed.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          host:
                            description: >-
                              The host, without a port. The comparison is case-insensitive, and a leading
                              "*." matches any subdomain.
                            nullable: true
                            type: string
                          jwtClaims:
                            description: >-
                              The claims that the client's verified JWT must have, each with a matching
                              value. At most 64 are allowed. This field requires spec.identity.jwt.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          method:
                            description: The HTTP method, in upper case. GET also matches HEAD.
                            nullable: true
                            type: string
                          path:
                            description: >-
                              The condition on the path. The request's path is percent-decoded and normalised
                              first, and the comparison is case-insensitive.
                            nullable: true
                            properties:
                              type:
                                default: PathPrefix
                                description: >-
                                  How value is compared with the path. PathPrefix, the default, matches whole
                                  leading segments. Exact matches the whole path. Template matches the whole path, and
                                  a segment such as {id} captures any one segment. RegularExpression must match
                                  the whole path, and its named groups are captured.
                                enum:
                                - PathPrefix
                                - Exact
                                - Template
                                - RegularExpression
                                type: string
                              value:
                                description: The path, template or regular expression.
                                type: string
                            required:
                            - value
                            type: object
                          queryParams:
                            description: >-
                              The query parameters that the request must have, each with a matching value. At
                              most 64 are allowed.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          sourceCIDRs:
                            description: >-
                              A list of 1 to 64 CIDRs or IP addresses. The client's IP address must be in one
                              of them.
                            items:
                              type: string
                            maxItems: 64
                            minItems: 1
                            nullable: true
                            type: array
                        type: object
                      maxItems: 64
                      minItems: 1
                      nullable: true
                      type: array
                    maxWait:
                      description: >-
                        The maximum time that a request waits in the queue before it is rejected, from
                        0s to 10m. Defaults to one window (at most 10m) for LeakyBucket, and to 0s for
                        the other algorithms. Stock does not accept this field.
                      nullable: true
                      pattern: ^([0-9]{1,9}(\.[0-9]{1,6})?(ms|s|m|h)){1,4}$
                      type: string
                    name:
                      description: >-
                        The name of the rule in rejections and metrics. It must be unique in this
                        resource, and have 1 to 63 letters, digits, dots, dashes or underscores. Counters are
                        stored under this name, so they are kept when other fields change.
                      pattern: ^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$
                      type: string
                    onMissingKey:
                      default: Shared
                      description: >-
                        What happens to a request that lacks a part of the key. With Shared, the
                        default, all such requests share one counter. Skip exempts the request from the rule.
                        Deny rejects it with status 400. A Stock rule treats Shared as Deny.
                      enum:
                      - Shared
                      - Skip
                      - Deny
                      type: string
                    overrides:
                      default: []
                      description: A list of up to 10000 different limits for specific keys.
                      items:
                        description: A different limit for specific keys.
                        properties:
                          burst:
                            description: >-
                              The burst of these keys, from 1 to 1000000000. If omitted, the rule's ratio of
                              burst to limit is kept.
                            format: uint32
                            maximum: 1000000000.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          limit:
                            description: The limit of each of these keys, from 1 to 1000000000. For Stock it may be 0.
                            format: uint32
                            maximum: 1000000000.0
                            minimum: 0.0
                            type: integer
                          values:
                            description: >-
                              The 1 to 10000 key values that get this limit. If the rule's key has several
                              parts, the list is a single key, with one value for each part.
                            items:
                              type: string
                            maxItems: 10000
                            minItems: 1
                            type: array
                          window:
                            description: The window of these keys, from 1ms to 8784h. Defaults to the rule's window.
                            nullable: true
                            pattern: ^([0-9]{1,9}(\.[0-9]{1,6})?(ms|s|m|h)){1,4}$
                            type: string
                        required:
                        - limit
                        - values
                        type: object
                      maxItems: 10000
                      type: array
                    response:
                      description: >-
                        The response to a rejected request. Defaults to status 429 with an
                        application/problem+json body.
                      nullable: true
                      properties:
                        body:
                          description: >-
                            The response body, of at most 64 KiB. It is sent as text/plain unless headers
                            sets Content-Type. Defaults to an application/problem+json body.
                          nullable: true
                          type: string
                        headers:
                          additionalProperties:
                            type: string
                          default: {}
                          description: >-
                            The response headers to set, up to 64. Connection, Content-Length and
                            Transfer-Encoding are not allowed.
                          type: object
                        status:
                          description: >-
                            The HTTP status, from 200 to 599. Defaults to 429. A gRPC client always
                            receives gRPC status 8 (RESOURCE_EXHAUSTED).
                          format: uint16
                          maximum: 599.0
                          minimum: 200.0
                          nullable: true
                          type: integer
                      type: object
                    scope:
                      default: Global
                      description: >-
                        Which pods share a counter. With Global, the default, all selected pods share a
                        counter in Redis. With Pod, each pod counts separately in memory.
                      enum:
                      - Global
                      - Pod
                      type: string
                    trigger:
                      default: Request
                      description: >-
                        What counts against the rule. Request, the default, counts the proxied requests
                        that match. API counts only calls to the sidecar's
                        /v1/limits/{resource}/{rule}/acquire endpoint.
                      enum:
                      - Request
                      - API
                      type: string
                    warmUp:
                      description: >-
                        The time that an idle rule takes to reach its full rate, from 1ms to 24h.
                        WarmUp requires this field, and no other algorithm accepts it.
                      nullable: true
                      pattern: ^([0-9]{1,9}(\.[0-9]{1,6})?(ms|s|m|h)){1,4}$
                      type: string
                    window:
                      default: 1s
                      description: The period that limit refers to, from 1ms to 8784h. Defaults to 1s.
                      pattern: ^([0-9]{1,9}(\.[0-9]{1,6})?(ms|s|m|h)){1,4}$
                      type: string
                  required:
                  - limit
                  - name
                  type: object
                maxItems: 2000
                minItems: 1
                type: array
              selector:
                description: "The label selector of the pods in this namespace that enforce the rules. The pods must have the label sluice.dev/inject: \"true\"."
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              trustedProxies:
                description: >-
                  The CIDRs of up to 64 proxies, such as the ingress, whose X-Forwarded-For
                  header is trusted. Do not list the whole pod network. Defaults to the chart's
                  trustedProxies.
                items:
                  type: string
                maxItems: 64
                nullable: true
                type: array
            required:
            - rules
            - selector
            type: object
          status:
            description: Whether the selected pods enforce the rules.
            nullable: true
            properties:
              conditions:
                default: []
                description: >-
                  The Ready and Degraded conditions. Ready is true when every selected pod has
                  applied this generation. Degraded is true while a pod cannot use the resource's
                  Redis or JWT keys, or while an untrusted proxy makes all clients appear to have one
                  IP address.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              ledgers:
                description: >-
                  The last known write position of the Stock rules' ledger, which sidecars use to
                  detect data loss.
                nullable: true
                properties:
                  marks:
                    additionalProperties:
                      description: A write position that a ledger is known to have reached.
                      properties:
                        generation:
                          description: >-
                            The generation of the ledger, which increases each time an administrator resets
                            it.
                          format: int64
                          type: integer
                        life:
                          description: The identifier of one run of the ledger's Redis process, between two restarts.
                          type: string
                        writes:
                          description: The number of writes to the ledger.
                          format: int64
                          type: integer
                      required:
                      - generation
                      - life
                      - writes
                      type: object
                    description: >-
                      The latest checkpoint of each ledger. The key is the name of a route that has
                      once, or "stock".
                    type: object
                  updatedAt:
                    description: The time at which the checkpoints were written to this status.
                    format: date-time
                    type: string
                required:
                - marks
                - updatedAt
                type: object
              observedGeneration:
                default: 0
                description: The metadata.generation that this status describes.
                format: int64
                type: integer
              pods:
                default: ""
                description: >-
                  The number of pods that have applied this generation, out of the selected pods
                  that are running, such as "3/3".
                type: string
            type: object
        required:
        - spec
        title: RateLimit
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: distributedlocks.sluice.dev
spec:
  group: sluice.dev
  names:
    categories:
    - sluice
    kind: DistributedLock
    plural: distributedlocks
    singular: distributedlock
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.type
      name: Type
      type: string
    - jsonPath: .status.voting
      name: Nodes
      type: string
    - jsonPath: .status.pods
      name: Pods
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A DistributedLock defines a set of locks, one for each key, that the selected
          pods acquire through their sidecars.
        properties:
          spec:
            description: The settings of a set of locks, which has one lock for each key.
            properties:
              identity:
                description: >-
                  How clients are authenticated. This field is required if a route uses jwtClaim,
                  jwtClaims or session.
                nullable: true
                properties:
                  jwt:
                    description: "How the JSON Web Token in the header \"Authorization: Bearer\" is verified. A request whose token fails any check is treated as having no claims. Set exactly one of jwksURL and secretRef."
                    nullable: true
                    properties:
                      audience:
                        description: >-
                          The value that the aud claim must contain. If omitted, the audience is not
                          checked.
                        nullable: true
                        type: string
                      caSecretRef:
                        description: >-
                          The Secret entry with the PEM bundle of CA certificates to trust for jwksURL.
                          If omitted, the public root CAs are trusted.
                        nullable: true
                        properties:
                          key:
                            description: The key of the entry in the Secret.
                            type: string
                          name:
                            description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      issuer:
                        description: The value that the iss claim must equal. If omitted, the issuer is not checked.
                        nullable: true
                        type: string
                      jwksURL:
                        description: The URL of the issuer's JSON Web Key Set, which holds its public keys.
                        nullable: true
                        type: string
                      secretRef:
                        description: The Secret entry with the shared secret of HS256, HS384 or HS512 tokens.
                        nullable: true
                        properties:
                          key:
                            description: The key of the entry in the Secret.
                            type: string
                          name:
                            description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                            type: string
                        required:
                        - key
                        - name
                        type: object
                    type: object
                  session:
                    description: >-
                      How a session token is looked up in the application's session store. Sluice
                      only reads the store.
                    nullable: true
                    properties:
                      keyPrefix:
                        description: >-
                          The non-empty prefix of the session keys. A session's Redis key is this prefix
                          followed by the token, and its value must be a hash, or a string that contains a
                          JSON object.
                        type: string
                      redis:
                        description: The Redis that stores the sessions.
                        properties:
                          caSecretRef:
                            description: >-
                              The Secret entry with the PEM bundle of CA certificates to trust. It requires
                              rediss:// URLs. If omitted, the public root CAs are trusted.
                            nullable: true
                            properties:
                              key:
                                description: The key of the entry in the Secret.
                                type: string
                              name:
                                description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          cluster:
                            description: The seed nodes of a Redis Cluster.
                            nullable: true
                            properties:
                              nodes:
                                description: >-
                                  The URLs of 1 to 64 cluster nodes, such as redis://host:6379. The other nodes
                                  are discovered from them.
                                items:
                                  type: string
                                maxItems: 64
                                minItems: 1
                                type: array
                            required:
                            - nodes
                            type: object
                          passwordSecretRef:
                            description: The Secret entry with the password of the servers that store the data.
                            nullable: true
                            properties:
                              key:
                                description: The key of the entry in the Secret.
                                type: string
                              name:
                                description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          sentinel:
                            description: The Redis Sentinels that report the address of the primary.
                            nullable: true
                            properties:
                              master:
                                description: The name under which the Sentinels monitor the primary.
                                type: string
                              nodes:
                                description: >-
                                  The URLs of 1 to 64 Sentinels, such as redis://host:26379. With rediss://, the
                                  connection to the primary also uses TLS.
                                items:
                                  type: string
                                maxItems: 64
                                minItems: 1
                                type: array
                              passwordSecretRef:
                                description: The Secret entry with the password of the Sentinels themselves.
                                nullable: true
                                properties:
                                  key:
                                    description: The key of the entry in the Secret.
                                    type: string
                                  name:
                                    description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - master
                            - nodes
                            type: object
                          url:
                            description: >-
                              The URL of a single server, such as redis://host:6379. Use rediss:// for TLS.
                              Set exactly one of url, sentinel and cluster.
                            nullable: true
                            type: string
                          username:
                            description: The ACL username. If omitted, the default user is used.
                            nullable: true
                            type: string
                        type: object
                      token:
                        description: >-
                          The header, cookie or query parameter that carries the session token. A leading
                          "Bearer " is removed from the value.
                        properties:
                          clientIP:
                            additionalProperties: false
                            description: Set this field to {} to use the client's IP address, or its /64 prefix for IPv6.
                            nullable: true
                            type: object
                          cookie:
                            description: The name of the cookie whose value is used.
                            nullable: true
                            type: string
                          header:
                            description: The name of the header whose value is used.
                            nullable: true
                            type: string
                          jwtClaim:
                            description: >-
                              The name of the claim whose value is used, from the client's verified JWT. This
                              field requires spec.identity.jwt.
                            nullable: true
                            type: string
                          path:
                            additionalProperties: false
                            description: Set this field to {} to use the whole normalised path.
                            nullable: true
                            type: object
                          pathParam:
                            description: >-
                              The name of the path parameter whose value is used. A Template or
                              RegularExpression path in matches must capture it.
                            nullable: true
                            type: string
                          query:
                            description: The name of the query parameter whose value is used.
                            nullable: true
                            type: string
                          session:
                            description: >-
                              The name of the session field whose value is used. This field requires
                              spec.identity.session.
                            nullable: true
                            type: string
                        type: object
                    required:
                    - keyPrefix
                    - redis
                    - token
                    type: object
                type: object
              maxHold:
                default: 1h
                description: >-
                  The maximum total time for which a lease can be held by renewing it, from
                  maxTTL to 8784h. Defaults to 1h.
                pattern: ^([0-9]{1,9}(\.[0-9]{1,6})?(ms|s|m|h)){1,4}$
                type: string
              maxTTL:
                description: >-
                  The longest TTL that a client may request, from ttl to 1h. Defaults to ttl. A
                  Redis node that has restarted waits this long before it rejoins the quorum.
                nullable: true
                pattern: ^([0-9]{1,9}(\.[0-9]{1,6})?(ms|s|m|h)){1,4}$
                type: string
              permits:
                description: >-
                  The number of concurrent holders of each lock, from 1 to 1000. Semaphore
                  requires this field, and no other type accepts it.
                format: uint16
                maximum: 1000.0
                minimum: 1.0
                nullable: true
                type: integer
              redis:
                description: >-
                  The Redis nodes that form the quorum. Defaults to the chart's Redis nodes for
                  locks. The nodes can be changed while locks are held, but the old nodes must keep
                  running until the resource is Ready again.
                nullable: true
                properties:
                  caSecretRef:
                    description: >-
                      The Secret entry with the PEM bundle of CA certificates to trust. It requires
                      rediss:// URLs. If omitted, the public root CAs are trusted.
                    nullable: true
                    properties:
                      key:
                        description: The key of the entry in the Secret.
                        type: string
                      name:
                        description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  nodes:
                    description: >-
                      The URLs of 1 to 9 independent Redis servers, such as redis://host:6379. They
                      must not be replicas or Redis Cluster nodes, and must never evict keys. Acquiring
                      a lock requires a majority of them.
                    items:
                      type: string
                    maxItems: 9
                    minItems: 1
                    type: array
                  passwordSecretRef:
                    description: The Secret entry with the password of every node.
                    nullable: true
                    properties:
                      key:
                        description: The key of the entry in the Secret.
                        type: string
                      name:
                        description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  username:
                    description: The ACL username. If omitted, the default user is used.
                    nullable: true
                    type: string
                required:
                - nodes
                type: object
              routes:
                default: []
                description: >-
                  A list of up to 500 routes. The sidecar acquires a lock before it forwards a
                  matching request, and releases it after the response. Only the first matching route
                  applies.
                items:
                  description: A set of requests that are forwarded while a lock is held, or at most once.
                  properties:
                    access:
                      default: Write
                      description: >-
                        How the lock is held. Defaults to Write. Read acquires a shared lock, and
                        requires the type ReadWrite.
                      enum:
                      - Write
                      - Read
                      type: string
                    except:
                      default: []
                      description: >-
                        A list of up to 64 conditions. A request that satisfies any of them is exempt
                        from the route, even if it satisfies matches.
                      items:
                        description: >-
                          A set of conditions on a request. A request matches when it satisfies every
                          field that is set.
                        properties:
                          headers:
                            description: >-
                              The headers that the request must have, each with a matching value. At most 64
                              are allowed.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          host:
                            description: >-
                              The host, without a port. The comparison is case-insensitive, and a leading
                              "*." matches any subdomain.
                            nullable: true
                            type: string
                          jwtClaims:
                            description: >-
                              The claims that the client's verified JWT must have, each with a matching
                              value. At most 64 are allowed. This field requires spec.identity.jwt.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          method:
                            description: The HTTP method, in upper case. GET also matches HEAD.
                            nullable: true
                            type: string
                          path:
                            description: >-
                              The condition on the path. The request's path is percent-decoded and normalised
                              first, and the comparison is case-insensitive.
                            nullable: true
                            properties:
                              type:
                                default: PathPrefix
                                description: >-
                                  How value is compared with the path. PathPrefix, the default, matches whole
                                  leading segments. Exact matches the whole path. Template matches the whole path, and
                                  a segment such as {id} captures any one segment. RegularExpression must match
                                  the whole path, and its named groups are captured.
                                enum:
                                - PathPrefix
                                - Exact
                                - Template
                                - RegularExpression
                                type: string
                              value:
                                description: The path, template or regular expression.
                                type: string
                            required:
                            - value
                            type: object
                          queryParams:
                            description: >-
                              The query parameters that the request must have, each with a matching value. At
                              most 64 are allowed.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          sourceCIDRs:
                            description: >-
                              A list of 1 to 64 CIDRs or IP addresses. The client's IP address must be in one
                              of them.
                            items:
                              type: string
                            maxItems: 64
                            minItems: 1
                            nullable: true
                            type: array
                        type: object
                      maxItems: 64
                      type: array
                    key:
                      default: []
                      description: >-
                        The parts of a request, up to 64, that together form the key of its lock. If
                        omitted, all requests share one lock. If once is set, this field is required and
                        forms the idempotency key.
                      items:
                        description: The source of one part of a key. Set exactly one field.
                        properties:
                          clientIP:
                            additionalProperties: false
                            description: Set this field to {} to use the client's IP address, or its /64 prefix for IPv6.
                            nullable: true
                            type: object
                          cookie:
                            description: The name of the cookie whose value is used.
                            nullable: true
                            type: string
                          header:
                            description: The name of the header whose value is used.
                            nullable: true
                            type: string
                          jwtClaim:
                            description: >-
                              The name of the claim whose value is used, from the client's verified JWT. This
                              field requires spec.identity.jwt.
                            nullable: true
                            type: string
                          path:
                            additionalProperties: false
                            description: Set this field to {} to use the whole normalised path.
                            nullable: true
                            type: object
                          pathParam:
                            description: >-
                              The name of the path parameter whose value is used. A Template or
                              RegularExpression path in matches must capture it.
                            nullable: true
                            type: string
                          query:
                            description: The name of the query parameter whose value is used.
                            nullable: true
                            type: string
                          session:
                            description: >-
                              The name of the session field whose value is used. This field requires
                              spec.identity.session.
                            nullable: true
                            type: string
                        type: object
                      maxItems: 64
                      type: array
                    matches:
                      description: >-
                        A list of 1 to 64 conditions. The route applies to a request that satisfies any
                        of them. If omitted, the route applies to every request.
                      items:
                        description: >-
                          A set of conditions on a request. A request matches when it satisfies every
                          field that is set.
                        properties:
                          headers:
                            description: >-
                              The headers that the request must have, each with a matching value. At most 64
                              are allowed.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          host:
                            description: >-
                              The host, without a port. The comparison is case-insensitive, and a leading
                              "*." matches any subdomain.
                            nullable: true
                            type: string
                          jwtClaims:
                            description: >-
                              The claims that the client's verified JWT must have, each with a matching
                              value. At most 64 are allowed. This field requires spec.identity.jwt.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          method:
                            description: The HTTP method, in upper case. GET also matches HEAD.
                            nullable: true
                            type: string
                          path:
                            description: >-
                              The condition on the path. The request's path is percent-decoded and normalised
                              first, and the comparison is case-insensitive.
                            nullable: true
                            properties:
                              type:
                                default: PathPrefix
                                description: >-
                                  How value is compared with the path. PathPrefix, the default, matches whole
                                  leading segments. Exact matches the whole path. Template matches the whole path, and
                                  a segment such as {id} captures any one segment. RegularExpression must match
                                  the whole path, and its named groups are captured.
                                enum:
                                - PathPrefix
                                - Exact
                                - Template
                                - RegularExpression
                                type: string
                              value:
                                description: The path, template or regular expression.
                                type: string
                            required:
                            - value
                            type: object
                          queryParams:
                            description: >-
                              The query parameters that the request must have, each with a matching value. At
                              most 64 are allowed.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          sourceCIDRs:
                            description: >-
                              A list of 1 to 64 CIDRs or IP addresses. The client's IP address must be in one
                              of them.
                            items:
                              type: string
                            maxItems: 64
                            minItems: 1
                            nullable: true
                            type: array
                        type: object
                      maxItems: 64
                      minItems: 1
                      nullable: true
                      type: array
                    maxWait:
                      default: 5s
                      description: >-
                        The maximum time that a request waits for the lock before it is rejected with
                        status 409, from 0s to 1h. Defaults to 5s.
                      pattern: ^([0-9]{1,9}(\.[0-9]{1,6})?(ms|s|m|h)){1,4}$
                      type: string
                    name:
                      description: >-
                        The name of the route in error responses. It must be unique in this resource,
                        and have 1 to 63 letters, digits, dots, dashes or underscores.
                      pattern: ^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$
                      type: string
                    onMissingKey:
                      default: Deny
                      description: >-
                        What happens to a request that lacks a part of the key. Deny, the default,
                        rejects it with status 400. Skip continues with the next route, as if this route did
                        not match.
                      enum:
                      - Deny
                      - Skip
                      type: string
                    once:
                      description: >-
                        The idempotency settings. If this field is set, the route takes no lock. The
                        sidecar forwards at most one request for each client and key, and replays the
                        stored response to duplicates.
                      nullable: true
                      properties:
                        caller:
                          description: >-
                            The 1 to 64 parts of a request that together identify the client. Idempotency
                            keys and stored responses are separate for each client.
                          items:
                            description: The source of one part of a key. Set exactly one field.
                            properties:
                              clientIP:
                                additionalProperties: false
                                description: Set this field to {} to use the client's IP address, or its /64 prefix for IPv6.
                                nullable: true
                                type: object
                              cookie:
                                description: The name of the cookie whose value is used.
                                nullable: true
                                type: string
                              header:
                                description: The name of the header whose value is used.
                                nullable: true
                                type: string
                              jwtClaim:
                                description: >-
                                  The name of the claim whose value is used, from the client's verified JWT. This
                                  field requires spec.identity.jwt.
                                nullable: true
                                type: string
                              path:
                                additionalProperties: false
                                description: Set this field to {} to use the whole normalised path.
                                nullable: true
                                type: object
                              pathParam:
                                description: >-
                                  The name of the path parameter whose value is used. A Template or
                                  RegularExpression path in matches must capture it.
                                nullable: true
                                type: string
                              query:
                                description: The name of the query parameter whose value is used.
                                nullable: true
                                type: string
                              session:
                                description: >-
                                  The name of the session field whose value is used. This field requires
                                  spec.identity.session.
                                nullable: true
                                type: string
                            type: object
                          maxItems: 64
                          minItems: 1
                          type: array
                        redis:
                          description: >-
                            The ledger that stores the keys and responses. It must be a single Redis
                            server, given by url, that is not a lock node. Defaults to the chart's ledger.
                          nullable: true
                          properties:
                            caSecretRef:
                              description: >-
                                The Secret entry with the PEM bundle of CA certificates to trust. It requires
                                rediss:// URLs. If omitted, the public root CAs are trusted.
                              nullable: true
                              properties:
                                key:
                                  description: The key of the entry in the Secret.
                                  type: string
                                name:
                                  description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                            cluster:
                              description: The seed nodes of a Redis Cluster.
                              nullable: true
                              properties:
                                nodes:
                                  description: >-
                                    The URLs of 1 to 64 cluster nodes, such as redis://host:6379. The other nodes
                                    are discovered from them.
                                  items:
                                    type: string
                                  maxItems: 64
                                  minItems: 1
                                  type: array
                              required:
                              - nodes
                              type: object
                            passwordSecretRef:
                              description: The Secret entry with the password of the servers that store the data.
                              nullable: true
                              properties:
                                key:
                                  description: The key of the entry in the Secret.
                                  type: string
                                name:
                                  description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                            sentinel:
                              description: The Redis Sentinels that report the address of the primary.
                              nullable: true
                              properties:
                                master:
                                  description: The name under which the Sentinels monitor the primary.
                                  type: string
                                nodes:
                                  description: >-
                                    The URLs of 1 to 64 Sentinels, such as redis://host:26379. With rediss://, the
                                    connection to the primary also uses TLS.
                                  items:
                                    type: string
                                  maxItems: 64
                                  minItems: 1
                                  type: array
                                passwordSecretRef:
                                  description: The Secret entry with the password of the Sentinels themselves.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key of the entry in the Secret.
                                      type: string
                                    name:
                                      description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              required:
                              - master
                              - nodes
                              type: object
                            url:
                              description: >-
                                The URL of a single server, such as redis://host:6379. Use rediss:// for TLS.
                                Set exactly one of url, sentinel and cluster.
                              nullable: true
                              type: string
                            username:
                              description: The ACL username. If omitted, the default user is used.
                              nullable: true
                              type: string
                          type: object
                        remember:
                          default: 24h
                          description: >-
                            How long an idempotency key and its response are retained, from 1s to 8784h.
                            Defaults to 24h.
                          pattern: ^([0-9]{1,9}(\.[0-9]{1,6})?(ms|s|m|h)){1,4}$
                          type: string
                        retryableStatuses:
                          description: >-
                            Up to 64 HTTP statuses, or classes such as 5xx, which mean that the application
                            did not execute the request. Such a response releases the key and is not
                            replayed. Defaults to 401, 403, 408, 425, 429, and 503 with a Retry-After header.
                          items:
                            x-kubernetes-int-or-string: true
                          maxItems: 64
                          nullable: true
                          type: array
                      required:
                      - caller
                      type: object
                  required:
                  - name
                  type: object
                maxItems: 500
                type: array
              selector:
                description: "The label selector of the pods in this namespace that may acquire the locks. The pods must have the label sluice.dev/inject: \"true\"."
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              trustedProxies:
                description: >-
                  The CIDRs of up to 64 proxies whose X-Forwarded-For header is trusted. Defaults
                  to the chart's trustedProxies.
                items:
                  type: string
                maxItems: 64
                nullable: true
                type: array
              ttl:
                default: 10s
                description: >-
                  The time after which a lease expires unless it is renewed, from 100ms to 1h.
                  Defaults to 10s.
                pattern: ^([0-9]{1,9}(\.[0-9]{1,6})?(ms|s|m|h)){1,4}$
                type: string
              type:
                default: Mutex
                description: >-
                  The type of the locks. Mutex, the default, has one holder at a time. ReadWrite
                  has one writer or up to 1000 readers. Semaphore has up to permits holders. This
                  field is immutable.
                enum:
                - Mutex
                - ReadWrite
                - Semaphore
                type: string
            required:
            - selector
            type: object
          status:
            description: Whether the selected pods can acquire the locks.
            nullable: true
            properties:
              conditions:
                default: []
                description: >-
                  The Ready and Degraded conditions. Ready is true when every selected pod has
                  applied this generation. Degraded is true while a pod cannot use the resource's
                  Redis or JWT keys, or while an untrusted proxy makes all clients appear to have one
                  IP address.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              initialised:
                default: false
                description: >-
                  Whether a sidecar has initialised the Redis nodes. After that, an empty node is
                  assumed to have lost its leases, and waits before it rejoins the quorum.
                type: boolean
              ledgers:
                description: >-
                  The last known write positions of the ledgers of the routes that have once,
                  which sidecars use to detect data loss.
                nullable: true
                properties:
                  marks:
                    additionalProperties:
                      description: A write position that a ledger is known to have reached.
                      properties:
                        generation:
                          description: >-
                            The generation of the ledger, which increases each time an administrator resets
                            it.
                          format: int64
                          type: integer
                        life:
                          description: The identifier of one run of the ledger's Redis process, between two restarts.
                          type: string
                        writes:
                          description: The number of writes to the ledger.
                          format: int64
                          type: integer
                      required:
                      - generation
                      - life
                      - writes
                      type: object
                    description: >-
                      The latest checkpoint of each ledger. The key is the name of a route that has
                      once, or "stock".
                    type: object
                  updatedAt:
                    description: The time at which the checkpoints were written to this status.
                    format: date-time
                    type: string
                required:
                - marks
                - updatedAt
                type: object
              nodeHistory:
                default: ""
                description: >-
                  The node lists that may still be part of the quorum, which a pod needs if it
                  starts during a change of nodes. The value is encrypted, because it contains the
                  nodes' passwords.
                type: string
              nodes:
                default: []
                description: The state of each node that is in the quorum or is about to join it.
                items:
                  description: The state of one Redis node.
                  properties:
                    address:
                      default: ""
                      description: The host and port of the node.
                      type: string
                    healthy:
                      default: false
                      description: Whether the node can take part in the quorum.
                      type: boolean
                    message:
                      default: ""
                      description: The reason why the node is unhealthy, or an empty string.
                      type: string
                  type: object
                type: array
              observedGeneration:
                default: 0
                description: The metadata.generation that this status describes.
                format: int64
                type: integer
              pods:
                default: ""
                description: >-
                  The number of pods that have applied this generation, out of the selected pods
                  that are running, such as "3/3".
                type: string
              quorum:
                default: false
                description: >-
                  Whether every running pod can reach a majority of the nodes. It is false if no
                  pod is running.
                type: boolean
              voting:
                default: ""
                description: >-
                  The number of nodes that every running pod can use, out of all nodes, such as
                  "3/3".
                type: string
            type: object
        required:
        - spec
        title: DistributedLock
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: canaryreleases.sluice.dev
spec:
  group: sluice.dev
  names:
    categories:
    - sluice
    kind: CanaryRelease
    plural: canaryreleases
    singular: canaryrelease
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.weight
      name: Weight
      type: number
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A CanaryRelease pauses the rollout of each new pod template of a Deployment,
          and shifts traffic to the new version in steps.
        properties:
          spec:
            description: >-
              The traffic steps, routing rules and analysis settings for rolling out a new
              pod template.
            properties:
              alwaysCanary:
                default: []
                description: >-
                  A list of up to 64 audiences whose requests are routed to the canary regardless
                  of the weight.
                items:
                  description: A set of requests, selected by matches, by user, or by both.
                  properties:
                    inRedisSet:
                      description: >-
                        The Redis set that holds the key values of the users in the audience. Sluice
                        only reads the set, and a change to it takes effect within one second.
                      nullable: true
                      properties:
                        name:
                          description: The Redis key of the set.
                          type: string
                        redis:
                          description: The Redis that stores the set.
                          properties:
                            caSecretRef:
                              description: >-
                                The Secret entry with the PEM bundle of CA certificates to trust. It requires
                                rediss:// URLs. If omitted, the public root CAs are trusted.
                              nullable: true
                              properties:
                                key:
                                  description: The key of the entry in the Secret.
                                  type: string
                                name:
                                  description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                            cluster:
                              description: The seed nodes of a Redis Cluster.
                              nullable: true
                              properties:
                                nodes:
                                  description: >-
                                    The URLs of 1 to 64 cluster nodes, such as redis://host:6379. The other nodes
                                    are discovered from them.
                                  items:
                                    type: string
                                  maxItems: 64
                                  minItems: 1
                                  type: array
                              required:
                              - nodes
                              type: object
                            passwordSecretRef:
                              description: The Secret entry with the password of the servers that store the data.
                              nullable: true
                              properties:
                                key:
                                  description: The key of the entry in the Secret.
                                  type: string
                                name:
                                  description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                            sentinel:
                              description: The Redis Sentinels that report the address of the primary.
                              nullable: true
                              properties:
                                master:
                                  description: The name under which the Sentinels monitor the primary.
                                  type: string
                                nodes:
                                  description: >-
                                    The URLs of 1 to 64 Sentinels, such as redis://host:26379. With rediss://, the
                                    connection to the primary also uses TLS.
                                  items:
                                    type: string
                                  maxItems: 64
                                  minItems: 1
                                  type: array
                                passwordSecretRef:
                                  description: The Secret entry with the password of the Sentinels themselves.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key of the entry in the Secret.
                                      type: string
                                    name:
                                      description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              required:
                              - master
                              - nodes
                              type: object
                            url:
                              description: >-
                                The URL of a single server, such as redis://host:6379. Use rediss:// for TLS.
                                Set exactly one of url, sentinel and cluster.
                              nullable: true
                              type: string
                            username:
                              description: The ACL username. If omitted, the default user is used.
                              nullable: true
                              type: string
                          type: object
                      required:
                      - name
                      - redis
                      type: object
                    key:
                      description: >-
                        A list of exactly one key part, which identifies the user of a request. It
                        requires exactly one of values and inRedisSet.
                      items:
                        description: The source of one part of a key. Set exactly one field.
                        properties:
                          clientIP:
                            additionalProperties: false
                            description: Set this field to {} to use the client's IP address, or its /64 prefix for IPv6.
                            nullable: true
                            type: object
                          cookie:
                            description: The name of the cookie whose value is used.
                            nullable: true
                            type: string
                          header:
                            description: The name of the header whose value is used.
                            nullable: true
                            type: string
                          jwtClaim:
                            description: >-
                              The name of the claim whose value is used, from the client's verified JWT. This
                              field requires spec.identity.jwt.
                            nullable: true
                            type: string
                          path:
                            additionalProperties: false
                            description: Set this field to {} to use the whole normalised path.
                            nullable: true
                            type: object
                          pathParam:
                            description: >-
                              The name of the path parameter whose value is used. A Template or
                              RegularExpression path in matches must capture it.
                            nullable: true
                            type: string
                          query:
                            description: The name of the query parameter whose value is used.
                            nullable: true
                            type: string
                          session:
                            description: >-
                              The name of the session field whose value is used. This field requires
                              spec.identity.session.
                            nullable: true
                            type: string
                        type: object
                      maxItems: 1
                      minItems: 1
                      nullable: true
                      type: array
                    matches:
                      description: >-
                        A list of 1 to 64 conditions, of which a request must satisfy at least one. If
                        omitted, every request matches, and key is required.
                      items:
                        description: >-
                          A set of conditions on a request. A request matches when it satisfies every
                          field that is set.
                        properties:
                          headers:
                            description: >-
                              The headers that the request must have, each with a matching value. At most 64
                              are allowed.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          host:
                            description: >-
                              The host, without a port. The comparison is case-insensitive, and a leading
                              "*." matches any subdomain.
                            nullable: true
                            type: string
                          jwtClaims:
                            description: >-
                              The claims that the client's verified JWT must have, each with a matching
                              value. At most 64 are allowed. This field requires spec.identity.jwt.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          method:
                            description: The HTTP method, in upper case. GET also matches HEAD.
                            nullable: true
                            type: string
                          path:
                            description: >-
                              The condition on the path. The request's path is percent-decoded and normalised
                              first, and the comparison is case-insensitive.
                            nullable: true
                            properties:
                              type:
                                default: PathPrefix
                                description: >-
                                  How value is compared with the path. PathPrefix, the default, matches whole
                                  leading segments. Exact matches the whole path. Template matches the whole path, and
                                  a segment such as {id} captures any one segment. RegularExpression must match
                                  the whole path, and its named groups are captured.
                                enum:
                                - PathPrefix
                                - Exact
                                - Template
                                - RegularExpression
                                type: string
                              value:
                                description: The path, template or regular expression.
                                type: string
                            required:
                            - value
                            type: object
                          queryParams:
                            description: >-
                              The query parameters that the request must have, each with a matching value. At
                              most 64 are allowed.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          sourceCIDRs:
                            description: >-
                              A list of 1 to 64 CIDRs or IP addresses. The client's IP address must be in one
                              of them.
                            items:
                              type: string
                            maxItems: 64
                            minItems: 1
                            nullable: true
                            type: array
                        type: object
                      maxItems: 64
                      minItems: 1
                      nullable: true
                      type: array
                    values:
                      description: The key values of the users in the audience, up to 10000.
                      items:
                        type: string
                      maxItems: 10000
                      nullable: true
                      type: array
                  type: object
                maxItems: 64
                type: array
              alwaysStable:
                default: []
                description: >-
                  A list of up to 64 audiences whose requests are routed to the stable version
                  regardless of the weight. It takes precedence over alwaysCanary.
                items:
                  description: A set of requests, selected by matches, by user, or by both.
                  properties:
                    inRedisSet:
                      description: >-
                        The Redis set that holds the key values of the users in the audience. Sluice
                        only reads the set, and a change to it takes effect within one second.
                      nullable: true
                      properties:
                        name:
                          description: The Redis key of the set.
                          type: string
                        redis:
                          description: The Redis that stores the set.
                          properties:
                            caSecretRef:
                              description: >-
                                The Secret entry with the PEM bundle of CA certificates to trust. It requires
                                rediss:// URLs. If omitted, the public root CAs are trusted.
                              nullable: true
                              properties:
                                key:
                                  description: The key of the entry in the Secret.
                                  type: string
                                name:
                                  description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                            cluster:
                              description: The seed nodes of a Redis Cluster.
                              nullable: true
                              properties:
                                nodes:
                                  description: >-
                                    The URLs of 1 to 64 cluster nodes, such as redis://host:6379. The other nodes
                                    are discovered from them.
                                  items:
                                    type: string
                                  maxItems: 64
                                  minItems: 1
                                  type: array
                              required:
                              - nodes
                              type: object
                            passwordSecretRef:
                              description: The Secret entry with the password of the servers that store the data.
                              nullable: true
                              properties:
                                key:
                                  description: The key of the entry in the Secret.
                                  type: string
                                name:
                                  description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                            sentinel:
                              description: The Redis Sentinels that report the address of the primary.
                              nullable: true
                              properties:
                                master:
                                  description: The name under which the Sentinels monitor the primary.
                                  type: string
                                nodes:
                                  description: >-
                                    The URLs of 1 to 64 Sentinels, such as redis://host:26379. With rediss://, the
                                    connection to the primary also uses TLS.
                                  items:
                                    type: string
                                  maxItems: 64
                                  minItems: 1
                                  type: array
                                passwordSecretRef:
                                  description: The Secret entry with the password of the Sentinels themselves.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key of the entry in the Secret.
                                      type: string
                                    name:
                                      description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              required:
                              - master
                              - nodes
                              type: object
                            url:
                              description: >-
                                The URL of a single server, such as redis://host:6379. Use rediss:// for TLS.
                                Set exactly one of url, sentinel and cluster.
                              nullable: true
                              type: string
                            username:
                              description: The ACL username. If omitted, the default user is used.
                              nullable: true
                              type: string
                          type: object
                      required:
                      - name
                      - redis
                      type: object
                    key:
                      description: >-
                        A list of exactly one key part, which identifies the user of a request. It
                        requires exactly one of values and inRedisSet.
                      items:
                        description: The source of one part of a key. Set exactly one field.
                        properties:
                          clientIP:
                            additionalProperties: false
                            description: Set this field to {} to use the client's IP address, or its /64 prefix for IPv6.
                            nullable: true
                            type: object
                          cookie:
                            description: The name of the cookie whose value is used.
                            nullable: true
                            type: string
                          header:
                            description: The name of the header whose value is used.
                            nullable: true
                            type: string
                          jwtClaim:
                            description: >-
                              The name of the claim whose value is used, from the client's verified JWT. This
                              field requires spec.identity.jwt.
                            nullable: true
                            type: string
                          path:
                            additionalProperties: false
                            description: Set this field to {} to use the whole normalised path.
                            nullable: true
                            type: object
                          pathParam:
                            description: >-
                              The name of the path parameter whose value is used. A Template or
                              RegularExpression path in matches must capture it.
                            nullable: true
                            type: string
                          query:
                            description: The name of the query parameter whose value is used.
                            nullable: true
                            type: string
                          session:
                            description: >-
                              The name of the session field whose value is used. This field requires
                              spec.identity.session.
                            nullable: true
                            type: string
                        type: object
                      maxItems: 1
                      minItems: 1
                      nullable: true
                      type: array
                    matches:
                      description: >-
                        A list of 1 to 64 conditions, of which a request must satisfy at least one. If
                        omitted, every request matches, and key is required.
                      items:
                        description: >-
                          A set of conditions on a request. A request matches when it satisfies every
                          field that is set.
                        properties:
                          headers:
                            description: >-
                              The headers that the request must have, each with a matching value. At most 64
                              are allowed.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          host:
                            description: >-
                              The host, without a port. The comparison is case-insensitive, and a leading
                              "*." matches any subdomain.
                            nullable: true
                            type: string
                          jwtClaims:
                            description: >-
                              The claims that the client's verified JWT must have, each with a matching
                              value. At most 64 are allowed. This field requires spec.identity.jwt.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          method:
                            description: The HTTP method, in upper case. GET also matches HEAD.
                            nullable: true
                            type: string
                          path:
                            description: >-
                              The condition on the path. The request's path is percent-decoded and normalised
                              first, and the comparison is case-insensitive.
                            nullable: true
                            properties:
                              type:
                                default: PathPrefix
                                description: >-
                                  How value is compared with the path. PathPrefix, the default, matches whole
                                  leading segments. Exact matches the whole path. Template matches the whole path, and
                                  a segment such as {id} captures any one segment. RegularExpression must match
                                  the whole path, and its named groups are captured.
                                enum:
                                - PathPrefix
                                - Exact
                                - Template
                                - RegularExpression
                                type: string
                              value:
                                description: The path, template or regular expression.
                                type: string
                            required:
                            - value
                            type: object
                          queryParams:
                            description: >-
                              The query parameters that the request must have, each with a matching value. At
                              most 64 are allowed.
                            items:
                              description: >-
                                A condition on a header, query parameter or claim. If the request has several
                                values for it, any one of them may match.
                              properties:
                                name:
                                  description: The name of the header, query parameter or claim.
                                  type: string
                                type:
                                  default: Exact
                                  description: >-
                                    How value is compared. Exact, the default, requires equality. RegularExpression
                                    must match the whole value.
                                  enum:
                                  - Exact
                                  - RegularExpression
                                  type: string
                                value:
                                  description: The expected value, or the regular expression.
                                  type: string
                              required:
                              - name
                              - value
                              type: object
                            maxItems: 64
                            type: array
                          sourceCIDRs:
                            description: >-
                              A list of 1 to 64 CIDRs or IP addresses. The client's IP address must be in one
                              of them.
                            items:
                              type: string
                            maxItems: 64
                            minItems: 1
                            nullable: true
                            type: array
                        type: object
                      maxItems: 64
                      minItems: 1
                      nullable: true
                      type: array
                    values:
                      description: The key values of the users in the audience, up to 10000.
                      items:
                        type: string
                      maxItems: 10000
                      nullable: true
                      type: array
                  type: object
                maxItems: 64
                type: array
              analysis:
                default:
                  errorCeiling: 1.0
                  maxErrorMultiple: 1.5
                  maxLatencyMultiple: 1.5
                  mode: Enforce
                  onInconclusive: Hold
                description: >-
                  How the canary's responses are compared with the stable version's, to pass a
                  step or abort the release.
                properties:
                  errorCeiling:
                    default: 1.0
                    description: >-
                      An error rate in percent, from 0.001 to 99. Defaults to 1. A step passes when a
                      statistical test shows that the canary's error rate is below this value.
                    format: double
                    maximum: 99.0
                    minimum: 0.001
                    type: number
                  errorGRPCStatuses:
                    description: >-
                      Up to 64 gRPC statuses, by name or number, that count as errors. Defaults to
                      UNKNOWN, DEADLINE_EXCEEDED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE and DATA_LOSS.
                    items:
                      x-kubernetes-int-or-string: true
                    maxItems: 64
                    nullable: true
                    type: array
                  errorStatuses:
                    description: >-
                      Up to 64 HTTP statuses, or classes such as 5xx, that count as errors. Defaults
                      to 5xx.
                    items:
                      x-kubernetes-int-or-string: true
                    maxItems: 64
                    nullable: true
                    type: array
                  expectedGRPCStatuses:
                    description: >-
                      Up to 64 gRPC statuses, by name or number, that the new version is expected to
                      return more often. They are treated like expectedStatuses.
                    items:
                      x-kubernetes-int-or-string: true
                    maxItems: 64
                    type: array
                  expectedStatuses:
                    description: >-
                      Up to 64 HTTP statuses, or classes, that the new version is expected to return
                      more often. The release is aborted if a statistical test shows that any other
                      class from 3xx upwards is much more frequent on the canary than on the stable
                      version.
                    items:
                      x-kubernetes-int-or-string: true
                    maxItems: 64
                    type: array
                  maxErrorMultiple:
                    default: 1.5
                    description: >-
                      The maximum ratio of the canary's error rate to the stable version's, from 1 to
                      100. Defaults to 1.5. The release is aborted when a statistical test shows that
                      the ratio is higher.
                    format: double
                    maximum: 100.0
                    minimum: 1.0
                    type: number
                  maxLatencyMultiple:
                    default: 1.5
                    description: >-
                      The maximum ratio of the canary's latency to the stable version's, from 1 to
                      1000. Defaults to 1.5. The release is aborted when a statistical test shows that
                      the canary's median or 95th percentile exceeds the stable version's times this
                      ratio, plus 2 ms.
                    format: double
                    maximum: 1000.0
                    minimum: 1.0
                    type: number
                  mode:
                    default: Enforce
                    description: >-
                      Whether the analysis takes effect. Enforce, the default, acts on the results.
                      DryRun reports them in status.evidence, but never acts on them. Disabled turns the
                      analysis off.
                    enum:
                    - Enforce
                    - DryRun
                    - Disabled
                    type: string
                  onInconclusive:
                    default: Hold
                    description: >-
                      What happens when a step's duration has elapsed and the step has neither passed
                      nor failed. Hold, the default, waits for more traffic or for "sluice canary
                      promote". Promote continues with the next step, unless the canary is failing, or the
                      release has received traffic and the canary has served none of it. Abort aborts
                      the release.
                    enum:
                    - Hold
                    - Promote
                    - Abort
                    type: string
                  prometheus:
                    description: >-
                      Custom Prometheus queries that must also pass. One sidecar of the release runs
                      them.
                    nullable: true
                    properties:
                      caSecretRef:
                        description: >-
                          The Secret entry with the PEM bundle of CA certificates to trust. If omitted,
                          the public root CAs are trusted.
                        nullable: true
                        properties:
                          key:
                            description: The key of the entry in the Secret.
                            type: string
                          name:
                            description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      checks:
                        description: >-
                          A list of 1 to 16 checks. A value outside a check's bounds aborts the release.
                          If a query returns no value, the step is inconclusive.
                        items:
                          description: A query, and the bounds of every value that it returns. Set min, max or both.
                          properties:
                            max:
                              description: The highest value that is allowed. Set min, max or both.
                              format: double
                              nullable: true
                              type: number
                            min:
                              description: The lowest value that is allowed. Set min, max or both.
                              format: double
                              nullable: true
                              type: number
                            name:
                              description: >-
                                The name of the check in the status. It must be unique in this resource, and
                                have 1 to 63 letters, digits, dots, dashes or underscores.
                              type: string
                            query:
                              description: >-
                                The PromQL query, of at most 4096 bytes. $release is replaced by the release
                                id, which appears in the names of the canary pods and in their label
                                sluice.dev/canary.
                              type: string
                          required:
                          - name
                          - query
                          type: object
                        maxItems: 16
                        minItems: 1
                        type: array
                      interval:
                        default: 10s
                        description: The interval between queries, from 1s to 1h. Defaults to 10s.
                        pattern: ^([0-9]{1,9}(\.[0-9]{1,6})?(ms|s|m|h)){1,4}$
                        type: string
                      tokenSecretRef:
                        description: "The Secret entry with a token to send in the header \"Authorization: Bearer\"."
                        nullable: true
                        properties:
                          key:
                            description: The key of the entry in the Secret.
                            type: string
                          name:
                            description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      url:
                        description: The base URL of a server with the Prometheus query API, without /api/v1/query.
                        type: string
                    required:
                    - checks
                    - url
                    type: object
                  warmUp:
                    description: >-
                      The time at the start of each step during which latency is not evaluated,
                      because new pods are slow, from 0s to 876000h. Defaults to half of the step's
                      duration, but at most 20s.
                    nullable: true
                    pattern: ^([0-9]{1,9}(\.[0-9]{1,6})?(ms|s|m|h)){1,4}$
                    type: string
                type: object
              except:
                default:
                - path:
                    type: Exact
                    value: /metrics
                description: >-
                  A list of up to 64 conditions. A request that satisfies any of them is exempt
                  from routing, and is served by the pod that received it. Defaults to the exact
                  path /metrics.
                items:
                  description: >-
                    A set of conditions on a request. A request matches when it satisfies every
                    field that is set.
                  properties:
                    headers:
                      description: >-
                        The headers that the request must have, each with a matching value. At most 64
                        are allowed.
                      items:
                        description: >-
                          A condition on a header, query parameter or claim. If the request has several
                          values for it, any one of them may match.
                        properties:
                          name:
                            description: The name of the header, query parameter or claim.
                            type: string
                          type:
                            default: Exact
                            description: >-
                              How value is compared. Exact, the default, requires equality. RegularExpression
                              must match the whole value.
                            enum:
                            - Exact
                            - RegularExpression
                            type: string
                          value:
                            description: The expected value, or the regular expression.
                            type: string
                        required:
                        - name
                        - value
                        type: object
                      maxItems: 64
                      type: array
                    host:
                      description: >-
                        The host, without a port. The comparison is case-insensitive, and a leading
                        "*." matches any subdomain.
                      nullable: true
                      type: string
                    jwtClaims:
                      description: >-
                        The claims that the client's verified JWT must have, each with a matching
                        value. At most 64 are allowed. This field requires spec.identity.jwt.
                      items:
                        description: >-
                          A condition on a header, query parameter or claim. If the request has several
                          values for it, any one of them may match.
                        properties:
                          name:
                            description: The name of the header, query parameter or claim.
                            type: string
                          type:
                            default: Exact
                            description: >-
                              How value is compared. Exact, the default, requires equality. RegularExpression
                              must match the whole value.
                            enum:
                            - Exact
                            - RegularExpression
                            type: string
                          value:
                            description: The expected value, or the regular expression.
                            type: string
                        required:
                        - name
                        - value
                        type: object
                      maxItems: 64
                      type: array
                    method:
                      description: The HTTP method, in upper case. GET also matches HEAD.
                      nullable: true
                      type: string
                    path:
                      description: >-
                        The condition on the path. The request's path is percent-decoded and normalised
                        first, and the comparison is case-insensitive.
                      nullable: true
                      properties:
                        type:
                          default: PathPrefix
                          description: >-
                            How value is compared with the path. PathPrefix, the default, matches whole
                            leading segments. Exact matches the whole path. Template matches the whole path, and
                            a segment such as {id} captures any one segment. RegularExpression must match
                            the whole path, and its named groups are captured.
                          enum:
                          - PathPrefix
                          - Exact
                          - Template
                          - RegularExpression
                          type: string
                        value:
                          description: The path, template or regular expression.
                          type: string
                      required:
                      - value
                      type: object
                    queryParams:
                      description: >-
                        The query parameters that the request must have, each with a matching value. At
                        most 64 are allowed.
                      items:
                        description: >-
                          A condition on a header, query parameter or claim. If the request has several
                          values for it, any one of them may match.
                        properties:
                          name:
                            description: The name of the header, query parameter or claim.
                            type: string
                          type:
                            default: Exact
                            description: >-
                              How value is compared. Exact, the default, requires equality. RegularExpression
                              must match the whole value.
                            enum:
                            - Exact
                            - RegularExpression
                            type: string
                          value:
                            description: The expected value, or the regular expression.
                            type: string
                        required:
                        - name
                        - value
                        type: object
                      maxItems: 64
                      type: array
                    sourceCIDRs:
                      description: >-
                        A list of 1 to 64 CIDRs or IP addresses. The client's IP address must be in one
                        of them.
                      items:
                        type: string
                      maxItems: 64
                      minItems: 1
                      nullable: true
                      type: array
                  type: object
                maxItems: 64
                type: array
              identity:
                description: >-
                  How clients are authenticated. This field is required if another field uses
                  jwtClaim, jwtClaims or session.
                nullable: true
                properties:
                  jwt:
                    description: "How the JSON Web Token in the header \"Authorization: Bearer\" is verified. A request whose token fails any check is treated as having no claims. Set exactly one of jwksURL and secretRef."
                    nullable: true
                    properties:
                      audience:
                        description: >-
                          The value that the aud claim must contain. If omitted, the audience is not
                          checked.
                        nullable: true
                        type: string
                      caSecretRef:
                        description: >-
                          The Secret entry with the PEM bundle of CA certificates to trust for jwksURL.
                          If omitted, the public root CAs are trusted.
                        nullable: true
                        properties:
                          key:
                            description: The key of the entry in the Secret.
                            type: string
                          name:
                            description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      issuer:
                        description: The value that the iss claim must equal. If omitted, the issuer is not checked.
                        nullable: true
                        type: string
                      jwksURL:
                        description: The URL of the issuer's JSON Web Key Set, which holds its public keys.
                        nullable: true
                        type: string
                      secretRef:
                        description: The Secret entry with the shared secret of HS256, HS384 or HS512 tokens.
                        nullable: true
                        properties:
                          key:
                            description: The key of the entry in the Secret.
                            type: string
                          name:
                            description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                            type: string
                        required:
                        - key
                        - name
                        type: object
                    type: object
                  session:
                    description: >-
                      How a session token is looked up in the application's session store. Sluice
                      only reads the store.
                    nullable: true
                    properties:
                      keyPrefix:
                        description: >-
                          The non-empty prefix of the session keys. A session's Redis key is this prefix
                          followed by the token, and its value must be a hash, or a string that contains a
                          JSON object.
                        type: string
                      redis:
                        description: The Redis that stores the sessions.
                        properties:
                          caSecretRef:
                            description: >-
                              The Secret entry with the PEM bundle of CA certificates to trust. It requires
                              rediss:// URLs. If omitted, the public root CAs are trusted.
                            nullable: true
                            properties:
                              key:
                                description: The key of the entry in the Secret.
                                type: string
                              name:
                                description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          cluster:
                            description: The seed nodes of a Redis Cluster.
                            nullable: true
                            properties:
                              nodes:
                                description: >-
                                  The URLs of 1 to 64 cluster nodes, such as redis://host:6379. The other nodes
                                  are discovered from them.
                                items:
                                  type: string
                                maxItems: 64
                                minItems: 1
                                type: array
                            required:
                            - nodes
                            type: object
                          passwordSecretRef:
                            description: The Secret entry with the password of the servers that store the data.
                            nullable: true
                            properties:
                              key:
                                description: The key of the entry in the Secret.
                                type: string
                              name:
                                description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          sentinel:
                            description: The Redis Sentinels that report the address of the primary.
                            nullable: true
                            properties:
                              master:
                                description: The name under which the Sentinels monitor the primary.
                                type: string
                              nodes:
                                description: >-
                                  The URLs of 1 to 64 Sentinels, such as redis://host:26379. With rediss://, the
                                  connection to the primary also uses TLS.
                                items:
                                  type: string
                                maxItems: 64
                                minItems: 1
                                type: array
                              passwordSecretRef:
                                description: The Secret entry with the password of the Sentinels themselves.
                                nullable: true
                                properties:
                                  key:
                                    description: The key of the entry in the Secret.
                                    type: string
                                  name:
                                    description: "The name of a Secret in the same namespace. The Secret must have the label sluice.dev/readable: \"true\"."
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - master
                            - nodes
                            type: object
                          url:
                            description: >-
                              The URL of a single server, such as redis://host:6379. Use rediss:// for TLS.
                              Set exactly one of url, sentinel and cluster.
                            nullable: true
                            type: string
                          username:
                            description: The ACL username. If omitted, the default user is used.
                            nullable: true
                            type: string
                        type: object
                      token:
                        description: >-
                          The header, cookie or query parameter that carries the session token. A leading
                          "Bearer " is removed from the value.
                        properties:
                          clientIP:
                            additionalProperties: false
                            description: Set this field to {} to use the client's IP address, or its /64 prefix for IPv6.
                            nullable: true
                            type: object
                          cookie:
                            description: The name of the cookie whose value is used.
                            nullable: true
                            type: string
                          header:
                            description: The name of the header whose value is used.
                            nullable: true
                            type: string
                          jwtClaim:
                            description: >-
                              The name of the claim whose value is used, from the client's verified JWT. This
                              field requires spec.identity.jwt.
                            nullable: true
                            type: string
                          path:
                            additionalProperties: false
                            description: Set this field to {} to use the whole normalised path.
                            nullable: true
                            type: object
                          pathParam:
                            description: >-
                              The name of the path parameter whose value is used. A Template or
                              RegularExpression path in matches must capture it.
                            nullable: true
                            type: string
                          query:
                            description: The name of the query parameter whose value is used.
                            nullable: true
                            type: string
                          session:
                            description: >-
                              The name of the session field whose value is used. This field requires
                              spec.identity.session.
                            nullable: true
                            type: string
                        type: object
                    required:
                    - keyPrefix
                    - redis
                    - token
                    type: object
                type: object
              onAbort:
                default: StayPaused
                description: >-
                  What happens to the Deployment when a release is aborted. StayPaused, the
                  default, leaves the rejected pod template in the paused Deployment. Revert restores
                  the stable template, which a GitOps tool would undo.
                enum:
                - StayPaused
                - Revert
                type: string
              steps:
                description: >-
                  A list of 1 to 100 traffic steps, which run in order. The canary is promoted
                  after the last step.
                items:
                  description: One step of a release. It requires a duration, manual approval, or both.
                  properties:
                    approval:
                      default: Automatic
                      description: >-
                        Whether the step requires approval. Defaults to Automatic. With Manual, the
                        step also waits for the command "sluice canary promote".
                      enum:
                      - Automatic
                      - Manual
                      type: string
                    duration:
                      description: >-
                        The duration of the step, from 0s to 876000h. It starts when every pod has
                        applied the step's weight. This field is required unless approval is Manual.
                      nullable: true
                      pattern: ^([0-9]{1,9}(\.[0-9]{1,6})?(ms|s|m|h)){1,4}$
                      type: string
                    weight:
                      description: >-
                        The percentage of requests that are routed to the canary, from 0 to 100.
                        Fractions such as 0.5 are allowed.
                      format: double
                      maximum: 100.0
                      minimum: 0.0
                      type: number
                  required:
                  - weight
                  type: object
                maxItems: 100
                minItems: 1
                type: array
              sticky:
                description: >-
                  The session affinity, which keeps each user on one version. Set exactly one of
                  key, cookie and none. If omitted, Sluice sets a cookie named sluice-canary.
                nullable: true
                properties:
                  cookie:
                    description: The name of the cookie that Sluice sets, instead of sluice-canary.
                    nullable: true
                    type: string
                  key:
                    description: >-
                      The 1 to 64 parts of a request that together identify its user. A request that
                      lacks a part is assigned at random, by weight.
                    items:
                      description: The source of one part of a key. Set exactly one field.
                      properties:
                        clientIP:
                          additionalProperties: false
                          description: Set this field to {} to use the client's IP address, or its /64 prefix for IPv6.
                          nullable: true
                          type: object
                        cookie:
                          description: The name of the cookie whose value is used.
                          nullable: true
                          type: string
                        header:
                          description: The name of the header whose value is used.
                          nullable: true
                          type: string
                        jwtClaim:
                          description: >-
                            The name of the claim whose value is used, from the client's verified JWT. This
                            field requires spec.identity.jwt.
                          nullable: true
                          type: string
                        path:
                          additionalProperties: false
                          description: Set this field to {} to use the whole normalised path.
                          nullable: true
                          type: object
                        pathParam:
                          description: >-
                            The name of the path parameter whose value is used. A Template or
                            RegularExpression path in matches must capture it.
                          nullable: true
                          type: string
                        query:
                          description: The name of the query parameter whose value is used.
                          nullable: true
                          type: string
                        session:
                          description: >-
                            The name of the session field whose value is used. This field requires
                            spec.identity.session.
                          nullable: true
                          type: string
                      type: object
                    maxItems: 64
                    minItems: 1
                    nullable: true
                    type: array
                  none:
                    additionalProperties: false
                    description: >-
                      Set this field to {} to disable session affinity. Every request is then
                      assigned at random, by weight.
                    nullable: true
                    type: object
                type: object
              targetRef:
                description: "The Deployment to release, in the same namespace. Its pod template must have the label sluice.dev/inject: \"true\". This field is immutable."
                nullable: true
                properties:
                  apiVersion:
                    description: The API version of the workload. It must be apps/v1, and may be omitted.
                    nullable: true
                    pattern: ^apps/v1$
                    type: string
                  kind:
                    default: Deployment
                    description: The kind of the workload. It must be Deployment, which is the default.
                    enum:
                    - Deployment
                    type: string
                  name:
                    description: The name of the Deployment.
                    type: string
                required:
                - name
                type: object
              trustedProxies:
                description: >-
                  The CIDRs of up to 64 proxies whose X-Forwarded-For header is trusted. Defaults
                  to the chart's trustedProxies.
                items:
                  type: string
                maxItems: 64
                nullable: true
                type: array
            required:
            - steps
            - targetRef
            type: object
          status:
            description: The progress of the current release.
            nullable: true
            properties:
              conditions:
                default: []
                description: >-
                  The Ready and Degraded conditions. Ready is true when every selected pod has
                  applied this generation. Degraded is true while a pod cannot use the resource's
                  Redis or JWT keys, or while an untrusted proxy makes all clients appear to have one
                  IP address.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              decidedAt:
                description: The time of the last change of routing.
                format: date-time
                nullable: true
                type: string
              decision:
                default: 0
                description: >-
                  The version of the routing configuration, which increases with every change of
                  routing. A sidecar never applies a lower version than the one that it has.
                format: int64
                type: integer
              evidence:
                description: >-
                  The analysis of the latest step, which covers the requests that were routed by
                  weight. It is updated every few seconds.
                nullable: true
                properties:
                  canary:
                    description: The request counts of the canary.
                    properties:
                      errors:
                        default: 0
                        description: The number of requests that failed.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      requests:
                        default: 0
                        description: The number of completed requests.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      slow:
                        default: 0
                        description: >-
                          The number of timed requests that took longer than maxLatencyMultiple allows,
                          relative to stable's 95th percentile.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      timed:
                        default: 0
                        description: The number of requests whose latency was evaluated.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      totalMicros:
                        default: 0
                        description: The total latency of the timed requests, in microseconds.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      unexpected:
                        default: 0
                        description: >-
                          The number of requests that did not fail, and had a status other than 2xx, 304,
                          gRPC's OK or an expected status.
                        format: uint64
                        minimum: 0.0
                        type: integer
                    type: object
                  conclusion:
                    description: >-
                      The result of the analysis. Inconclusive means that more data is needed.
                      Suspect means that the canary appears to be faulty, so the step cannot pass, but the
                      data does not justify an abort.
                    enum:
                    - Inconclusive
                    - Suspect
                    - Pass
                    - Fail
                    type: string
                  reason:
                    description: The reason for the conclusion. It is omitted for Pass.
                    type: string
                  stable:
                    description: The request counts of the stable version.
                    properties:
                      errors:
                        default: 0
                        description: The number of requests that failed.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      requests:
                        default: 0
                        description: The number of completed requests.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      slow:
                        default: 0
                        description: >-
                          The number of timed requests that took longer than maxLatencyMultiple allows,
                          relative to stable's 95th percentile.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      timed:
                        default: 0
                        description: The number of requests whose latency was evaluated.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      totalMicros:
                        default: 0
                        description: The total latency of the timed requests, in microseconds.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      unexpected:
                        default: 0
                        description: >-
                          The number of requests that did not fail, and had a status other than 2xx, 304,
                          gRPC's OK or an expected status.
                        format: uint64
                        minimum: 0.0
                        type: integer
                    type: object
                  step:
                    description: The zero-based index of the step.
                    format: uint
                    minimum: 0.0
                    type: integer
                  updatedAt:
                    description: The time at which this analysis was written to the status.
                    format: date-time
                    type: string
                  weight:
                    description: The weight of the step, in percent.
                    format: double
                    type: number
                required:
                - canary
                - conclusion
                - stable
                - step
                - updatedAt
                - weight
                type: object
              message:
                default: ""
                description: >-
                  A description of what the release is doing or waiting for, or of why it was
                  aborted.
                type: string
              observedGeneration:
                default: 0
                description: The metadata.generation that this status describes.
                format: int64
                type: integer
              outcome:
                default: Pending
                description: >-
                  The result for the Deployment's latest pod template. It is Pending until the
                  template is rolled out (Shipped) or its release is aborted (Rejected).
                enum:
                - Pending
                - Shipped
                - Rejected
                type: string
              phase:
                default: Stable
                description: >-
                  The phase of the release. Stable means that no release is in progress.
                  Progressing means that the steps are running. Waiting means that a step needs approval or
                  more traffic. Promoting means that the Deployment is rolling out. Aborted means
                  that a rejected template is not rolled out.
                enum:
                - Stable
                - Progressing
                - Waiting
                - Promoting
                - Aborted
                type: string
              pods:
                default: ""
                description: >-
                  The number of pods that have applied this generation, out of the selected pods
                  that are running, such as "3/3".
                type: string
              readyCanary:
                default: 0
                description: The number of ready pods of the new version.
                format: uint32
                minimum: 0.0
                type: integer
              readyStable:
                default: 0
                description: The number of ready pods of the stable version.
                format: uint32
                minimum: 0.0
                type: integer
              release:
                description: The release that is in progress, or that was aborted.
                nullable: true
                properties:
                  id:
                    description: >-
                      The identifier of this attempt. Commands include it, so that they never affect
                      a later attempt.
                    type: string
                  promoted:
                    description: >-
                      Whether the release has passed its last step, so that the Deployment may have
                      pods of the new template.
                    type: boolean
                  step:
                    description: The zero-based index of the current step.
                    format: uint
                    minimum: 0.0
                    type: integer
                  stepEnteredAt:
                    description: >-
                      The time at which the release entered this step, or at which its rollout last
                      made progress.
                    format: date-time
                    type: string
                  stepStartedAt:
                    description: >-
                      The time at which the step's canary pods were ready and every pod had applied
                      its weight.
                    format: date-time
                    nullable: true
                    type: string
                  template:
                    description: The hash of the pod template that is being released.
                    type: string
                required:
                - id
                - step
                - stepEnteredAt
                - template
                type: object
              targetGeneration:
                default: 0
                description: The metadata.generation of the Deployment that this status describes.
                format: int64
                type: integer
              template:
                default: ""
                description: The hash of the Deployment's latest pod template.
                type: string
              weight:
                default: 0.0
                description: The percentage of requests that are routed to the canary.
                format: double
                type: number
            type: object
        required:
        - spec
        title: CanaryRelease
        type: object
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
