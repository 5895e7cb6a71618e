package config_test

import (
	"encoding/json"
	"reflect"
	"regexp"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/loopcar/loopcar/sidecar/config"
)

func FuzzSizeAgreesWithKubernetes(f *testing.F) {
	for _, s := range []string{
		"65536", "64Ki", "1.5Mi", ".5Gi", "5.Ki", "+1Ti", "100k", "2M", "1e6", "1E3", "12e-1", "1500m", "7u", "1P", "010", "0",
		"64K", "64ki", "64 Ki", "64KiB", "0x10", "1_000", "1/2", "1e", "1.2.3", "1-2",
	} {
		f.Add(s)
	}
	// Kubernetes reads "Ki" as 0, and takes long over a vast exponent.
	skipped := regexp.MustCompile(`^[^0-9]*$|^[+-]?\.?[a-zA-Z]|[eE][+-]?[0-9]{3}|^-|.{40}`)
	f.Fuzz(func(t *testing.T, text string) {
		var got config.Size
		err := got.UnmarshalText([]byte(text))
		if skipped.MatchString(text) {
			return
		}
		want, wantErr := resource.ParseQuantity(text)
		if wantErr == nil && want.CmpInt64(1<<60) > 0 {
			return
		}
		if (err == nil) != (wantErr == nil) || int64(got) != want.Value() {
			t.Fatalf("%q: got %d, %v; Kubernetes has %d, %v", text, got, err, want.Value(), wantErr)
		}
	})
}

func TestSizeBeyondInt64IsRefused(t *testing.T) {
	for _, text := range []string{"8Ei", "1e19", "1e999999999"} {
		if err := new(config.Size).UnmarshalText([]byte(text)); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}

func TestUnitsAreWrittenShort(t *testing.T) {
	got := string(must(json.Marshal([]any{
		config.Size(0), config.Size(1000), config.Size(64 << 10), config.Size(3 << 19), config.Duration(0),
		config.Duration(10 * time.Second), config.Duration(10 * time.Minute), config.Duration(70 * time.Minute), config.Duration(time.Hour),
	})))
	if want := `["0","1000","64Ki","1536Ki","0s","10s","10m","1h10m","1h"]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestEncodingJSONReadsTheFormat(t *testing.T) {
	var got config.Config
	if err := json.Unmarshal(must(json.Marshal(v1())), &got); err != nil || !reflect.DeepEqual(got, v1()) {
		t.Errorf("got %+v, %v", got, err)
	}
	var marks config.WriteBuffer
	if err := json.Unmarshal([]byte(`{"low":2048,"high":null}`), &marks); err != nil || marks != (config.WriteBuffer{Low: 2048}) {
		t.Errorf("got %+v, %v", marks, err)
	}
}
