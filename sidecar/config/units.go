package config

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"
)

// String returns the duration as Go writes it, without trailing zero units: "5m", "1m30s".
func (d Duration) String() string {
	s := time.Duration(d).String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads what time.ParseDuration does.
func (d *Duration) UnmarshalText(text []byte) error {
	v, err := time.ParseDuration(string(text))
	if err != nil {
		return fmt.Errorf("%s is not a duration such as 500ms, 5s or 1h30m", quote(string(text)))
	}
	*d = Duration(v)
	return nil
}

// String returns the size with the largest binary suffix that divides it: "64Ki", "1000".
func (s Size) String() string {
	n, suffix := int64(s), ""
	for _, next := range []string{"Ki", "Mi", "Gi", "Ti", "Pi", "Ei"} {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, suffix = n/1024, next
	}
	return strconv.FormatInt(n, 10) + suffix
}

// MarshalText implements encoding.TextMarshaler.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalJSON reads a JSON number, or a string as UnmarshalText does.
func (s *Size) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	return s.UnmarshalText([]byte(strings.Trim(string(data), `"`)))
}

// UnmarshalText reads a Kubernetes quantity, such as 65536, 64Ki, 1.5Mi, 100k
// or 1e6. Like Kubernetes, it rounds a fraction of a byte up.
func (s *Size) UnmarshalText(text []byte) error {
	bytes, ok := parseQuantity(string(text))
	if !ok {
		return fmt.Errorf("%s is not a size such as 65536, 64Ki or 16Mi", quote(string(text)))
	}
	whole, rest := new(big.Int).DivMod(bytes.Num(), bytes.Denom(), new(big.Int))
	if rest.Sign() != 0 {
		whole.Add(whole, big.NewInt(1))
	}
	if !whole.IsInt64() {
		return fmt.Errorf("%s is too large a size", quote(string(text)))
	}
	*s = Size(whole.Int64())
	return nil
}

// maxQuantityLength and the exponent's 8 bits keep the exact arithmetic cheap.
const maxQuantityLength = 128

func parseQuantity(text string) (*big.Rat, bool) {
	if len(text) > maxQuantityLength {
		return nil, false
	}
	suffix := strings.TrimLeft(text, "+-.0123456789")
	number, ok := new(big.Rat).SetString(strings.TrimSuffix(text, suffix))
	if !ok {
		return nil, false
	}
	scale, ok := scaleOf(suffix)
	if !ok {
		return nil, false
	}
	return number.Mul(number, scale), true
}

func scaleOf(suffix string) (*big.Rat, bool) {
	exponent := 0
	switch suffix {
	case "Ki", "Mi", "Gi", "Ti", "Pi", "Ei":
		return big.NewRat(1024<<(10*strings.IndexByte("KMGTPE", suffix[0])), 1), true
	case "n", "u", "m", "k", "M", "G", "T", "P", "E":
		exponent = 3 * (strings.Index("num_kMGTPE", suffix) - len("num"))
	case "":
	default:
		n, err := strconv.ParseInt(suffix[1:], 10, 8)
		if err != nil || suffix[0] != 'e' && suffix[0] != 'E' {
			return nil, false
		}
		exponent = int(n)
	}
	return new(big.Rat).SetString("1e" + strconv.Itoa(exponent))
}
