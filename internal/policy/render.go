package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"

	"github.com/loopcar/loopcar/api/v1alpha1"
)

// Config is a sidecar's configuration file.
type Config struct {
	// JSON holds only the fields that policies set, so each sidecar keeps its own version's defaults.
	JSON string
	// Revision is a digest of those fields, which the sidecar reports once they are in force.
	Revision string
}

// Config renders the file for a sidecar that runs in the given mode, which is not Auto.
func (m Merged) Config(mode v1alpha1.Mode) Config {
	f := file{Settings: m.Settings}.forSidecar()
	f.Traffic.Mode = mode
	digest := sha256.Sum256(encode(f))
	f.Revision = hex.EncodeToString(digest[:6])
	return Config{JSON: string(encode(f)), Revision: f.Revision}
}

type file struct {
	Revision string `json:"revision,omitempty"`
	v1alpha1.Settings
}

// forSidecar drops what concerns the pod's spec and not the process.
func (f file) forSidecar() file {
	f.Sidecar.Resources = v1alpha1.Resources{}
	return f
}

func encode(f file) []byte {
	data, err := json.Marshal(f)
	if err != nil {
		panic(fmt.Sprintf("policy: the API's types are not JSON: %v", err))
	}
	return data
}
