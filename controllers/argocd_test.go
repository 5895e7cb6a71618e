package controllers_test

import (
	"encoding/json"
	"strings"
	"testing"

	lua "github.com/yuin/gopher-lua"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/loopcar/loopcar/api/v1alpha1"
)

// argoHealth runs the health check as Argo CD does: in gopher-lua, without the string library, and with the object as a global.
func argoHealth(t testing.TB, policy any) (status, message string) {
	t.Helper()
	data, err := json.Marshal(policy)
	check(t, err)
	var object any
	check(t, json.Unmarshal(data, &object))
	state := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer state.Close()
	lua.OpenBase(state)
	lua.OpenTable(state)
	state.SetTop(0)
	state.SetGlobal("obj", toLua(state, object))
	check(t, state.DoFile("../config/argocd/health.lua"))
	return state.GetField(state.Get(-1), "status").String(), state.GetField(state.Get(-1), "message").String()
}

// checkArgoHealth runs the health check on the policy just as the API server sends it.
func (s scene) checkArgoHealth(want, advice string) {
	s.t.Helper()
	var policy unstructured.Unstructured
	policy.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("LoopPolicy"))
	check(s.t, s.Get(s.t.Context(), client.ObjectKey{Namespace: s.namespace, Name: s.policy}, &policy))
	if status, message := argoHealth(s.t, policy.Object); status != want || !strings.Contains(message, advice) {
		s.t.Errorf("Argo CD shows %s and %q, not %s and %q", status, message, want, advice)
	}
}

func toLua(state *lua.LState, value any) lua.LValue {
	table := state.NewTable()
	switch value := value.(type) {
	case string:
		return lua.LString(value)
	case nil:
		return lua.LNil
	case bool:
		return lua.LBool(value)
	case float64:
		return lua.LNumber(value)
	case []any:
		for _, item := range value {
			table.Append(toLua(state, item))
		}
	case map[string]any:
		for key, item := range value {
			table.RawSetString(key, toLua(state, item))
		}
	}
	return table
}

func TestArgoCDHealth(t *testing.T) {
	policy := &v1alpha1.LoopPolicy{ObjectMeta: metav1.ObjectMeta{Generation: 2}}
	if status, _ := argoHealth(t, policy); status != "Progressing" {
		t.Errorf("with no status: %s", status)
	}
	for _, c := range []struct {
		observed     int64
		ready        metav1.ConditionStatus
		reason, want string
	}{
		{-1, "True", v1alpha1.ReasonSucceeded, "Progressing"},
		{1, "True", v1alpha1.ReasonSucceeded, "Progressing"},
		{2, "True", v1alpha1.ReasonSucceeded, "Healthy"},
		{2, "True", v1alpha1.ReasonNoPods, "Healthy"},
		{2, "False", v1alpha1.ReasonUpdating, "Progressing"},
		{2, "False", v1alpha1.ReasonNotInjected, "Progressing"},
		{2, "False", v1alpha1.ReasonRestartRequired, "Progressing"},
		{2, "False", v1alpha1.ReasonSidecarCrashLooping, "Degraded"},
		{2, "False", v1alpha1.ReasonTransparentForbidden, "Degraded"},
		{2, "Unknown", v1alpha1.ReasonSidecarUnreachable, "Unknown"},
	} {
		policy.Status = v1alpha1.LoopPolicyStatus{ObservedGeneration: c.observed, Conditions: []metav1.Condition{
			{Type: v1alpha1.ConditionApplied, Status: "True"},
			{Type: v1alpha1.ConditionReady, Status: c.ready, Reason: c.reason, Message: "why"},
		}}
		if status, message := argoHealth(t, policy); status != c.want || (message == "why") != (c.observed == 2) {
			t.Errorf("%+v: %s, %q", c, status, message)
		}
	}
}
