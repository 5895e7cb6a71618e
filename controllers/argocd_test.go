package controllers_test

import (
	"encoding/json"
	"testing"

	lua "github.com/yuin/gopher-lua"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopcar/loopcar/api/v1alpha1"
)

// argoHealth runs the health check as Argo CD does, in gopher-lua with the object as a global.
func argoHealth(t *testing.T, policy *v1alpha1.LoopPolicy) (status, message string) {
	t.Helper()
	data, err := json.Marshal(policy)
	check(t, err)
	var object any
	check(t, json.Unmarshal(data, &object))
	state := lua.NewState()
	defer state.Close()
	state.SetGlobal("obj", toLua(state, object))
	check(t, state.DoFile("../config/argocd/health.lua"))
	return state.GetField(state.Get(-1), "status").String(), state.GetField(state.Get(-1), "message").String()
}

func toLua(state *lua.LState, value any) lua.LValue {
	table := state.NewTable()
	switch value := value.(type) {
	case string:
		return lua.LString(value)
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
