package policy

import (
	"reflect"
	"strings"

	"github.com/loopcar/loopcar/api/v1alpha1"
)

// Merged is what a pod's policies set.
type Merged struct {
	// Policies names the policies that select the pod, strongest first.
	Policies []string
	Settings v1alpha1.Settings
	// Sources maps each field that is set, such as "threads.workers", to the policy that set it.
	// A list and "queues.writeBuffer" are one field each.
	Sources map[string]string
}

// Merge gives each field the value of the first policy that sets it.
func Merge(strongestFirst []*v1alpha1.LoopPolicy) Merged {
	m := Merged{Sources: map[string]string{}}
	for _, p := range strongestFirst {
		m.Policies = append(m.Policies, p.Name)
		m.fill(reflect.ValueOf(&m.Settings).Elem(), reflect.ValueOf(p.Spec.Settings), "", p.Name)
	}
	return m
}

// fill walks the API's own types, so that a new field merges without being
// listed here. A struct held by value is a group; anything else is one field.
func (m *Merged) fill(into, from reflect.Value, prefix, policy string) {
	for i := range from.NumField() {
		src, dst := from.Field(i), into.Field(i)
		if src.IsZero() {
			continue
		}
		name, _, _ := strings.Cut(from.Type().Field(i).Tag.Get("json"), ",")
		switch {
		case src.Kind() == reflect.Struct:
			m.fill(dst, src, prefix+name+".", policy)
		case dst.IsZero():
			dst.Set(src)
			m.Sources[prefix+name] = policy
		}
	}
}
