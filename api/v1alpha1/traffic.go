package v1alpha1

// Traffic says which connections reach the sidecar.
type Traffic struct {
	// Transparent captures traffic, and needs NET_ADMIN. Explicit relays routes alone, and needs no
	// capability. Auto is Transparent where the namespace's Pod Security level allows it. A running
	// pod keeps the mode that it was created with. Default: Auto.
	// +optional
	Mode Mode `json:"mode,omitempty"`
	// What new connections meet while a Transparent sidecar is down: with Bypass they flow directly,
	// and with Block they are refused. Default: Bypass.
	// +optional
	OnSidecarFailure FailurePolicy `json:"onSidecarFailure,omitempty"`
	// Selects the captured connections to the pod.
	// +optional
	// +nullable
	Inbound Inbound `json:"inbound,omitzero"`
	// Selects the captured connections from the pod.
	// +optional
	// +nullable
	Outbound Outbound `json:"outbound,omitzero"`
	// Listening ports that the sidecar relays to a target, in any mode. Names and listening ports are unique.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.name == b.name))",message="two routes have the same name"
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.listen.port == b.listen.port))",message="two routes have the same listen.port"
	Routes []Route `json:"routes,omitzero"`
}

// Mode says whether the sidecar captures traffic.
//
// +kubebuilder:validation:Enum=Auto;Transparent;Explicit
type Mode string

// The modes.
const (
	ModeAuto        Mode = "Auto"
	ModeTransparent Mode = "Transparent"
	ModeExplicit    Mode = "Explicit"
)

// FailurePolicy says what new connections meet while a capturing sidecar is down.
//
// +kubebuilder:validation:Enum=Bypass;Block
type FailurePolicy string

// The failure policies.
const (
	FailurePolicyBypass FailurePolicy = "Bypass"
	FailurePolicyBlock  FailurePolicy = "Block"
)

// Port is a TCP port.
//
// +kubebuilder:validation:Minimum=1
// +kubebuilder:validation:Maximum=65535
type Port int32

// CIDR is a range of IPv4 or IPv6 addresses.
//
// +kubebuilder:validation:MaxLength=43
// +kubebuilder:validation:XValidation:rule="isCIDR(self)",message="must be a CIDR, such as 10.0.0.0/8 or fd00::/8"
type CIDR string

// Inbound selects the captured connections to the pod.
type Inbound struct {
	// Whether they are captured. Default: true.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`
	// Ports of the app that are reached directly.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=128
	ExcludePorts []Port `json:"excludePorts,omitzero"`
}

// Outbound selects the captured connections from the pod.
type Outbound struct {
	// Whether they are captured. A captured connection to a dead target succeeds and is then reset. Default: false.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`
	// Destination ports that are dialled directly.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=128
	ExcludePorts []Port `json:"excludePorts,omitzero"`
	// Destinations that are dialled directly.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=128
	ExcludeCIDRs []CIDR `json:"excludeCIDRs,omitzero"`
}

// Route relays one listening port to one target.
type Route struct {
	// Names the route: lower-case letters, digits and inner hyphens.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// Where the sidecar listens.
	// +required
	Listen Listen `json:"listen"`
	// Where it connects.
	// +required
	Target Target `json:"target"`
	// HAProxy's PROXY protocol.
	// +optional
	ProxyProtocol ProxyProtocol `json:"proxyProtocol,omitzero"`
}

// Listen is where a route listens.
type Listen struct {
	// An IP address. Default: every address.
	// +optional
	// +kubebuilder:validation:MaxLength=45
	// +kubebuilder:validation:XValidation:rule="size(self) == 0 || isIP(self)",message="must be an IP address"
	Host string `json:"host,omitempty"`
	// The port. It cannot be 15400, 15401 or 15490.
	// +required
	// +kubebuilder:validation:XValidation:rule="!(self in [15400, 15401, 15490])",message="must not be one of the sidecar's own ports: 15400, 15401 and 15490"
	Port Port `json:"port"`
}

// Target is where a route connects.
//
// +kubebuilder:validation:XValidation:rule="(has(self.host) && size(self.host) > 0) || !(self.port in [15400, 15401, 15490])",message="must not be one of the sidecar's own ports: 15400, 15401 and 15490",fieldPath=".port"
type Target struct {
	// An IP address or a host name. With a loopback address the app sees every client as local, and
	// many apps trust local clients. Default: the address that the client dialled.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^([A-Za-z0-9_][A-Za-z0-9_.-]*)?$') || isIP(self)",message="must be an IP address or a host name, without a port or brackets"
	Host string `json:"host,omitempty"`
	// The port. It cannot be 15400, 15401 or 15490 unless host is set.
	// +required
	Port Port `json:"port"`
}

// ProxyProtocol turns on HAProxy's PROXY header for a route.
type ProxyProtocol struct {
	// Demands a version 1 or 2 header from every client. Default: false.
	// +optional
	Accept bool `json:"accept,omitempty"`
	// Writes a version 2 header to the target. Default: false.
	// +optional
	Send bool `json:"send,omitempty"`
}
