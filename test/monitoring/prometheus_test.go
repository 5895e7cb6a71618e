package monitoring

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/loopcar/loopcar/internal/test/netns"
	"github.com/loopcar/loopcar/internal/test/prereq"
	"github.com/loopcar/loopcar/internal/test/program"
	"github.com/loopcar/loopcar/sidecar/health"
)

func TestWithARealPrometheus(t *testing.T) {
	sidecar := startLoadedSidecar(t)
	operator := startOperator(t, sidecar)
	dir, prometheus := t.TempDir(), program.FreePort(t)
	program.Start(t, prereq.Program(t, "prometheus"), "--web.listen-address=127.0.0.1:"+prometheus, "--storage.tsdb.path="+dir,
		"--config.file="+write(t, dir, "prometheus.yaml", `
global: {scrape_interval: 1s}
scrape_configs:
  - {job_name: loopcar-sidecar, static_configs: [{targets: ["127.0.0.1:`+sidecar+`"], labels: {namespace: shop, pod: web-0}}]}
  - {job_name: loopcar-operator, static_configs: [{targets: ["127.0.0.1:`+operator+`"], labels: {namespace: loopcar-system, pod: operator}}]}`))

	t.Run("every dashboard query returns data", func(t *testing.T) {
		variables := strings.NewReplacer("$namespace", "shop", "$pod", ".*", "$__rate_interval", "1m")
		netns.Eventually(t, func() error {
			var errs []error
			for _, query := range dashboardQueries(t) {
				errs = append(errs, hasData(prometheus, variables.Replace(query)))
			}
			return errors.Join(errs...)
		})
	})

	var exported []string
	for _, port := range []string{sidecar, operator} {
		text, err := program.Get(port, health.PathMetrics)
		ok(t, err)
		t.Run("promtool has no complaint", func(t *testing.T) { run(t, string(text), "promtool", "check", "metrics") })
		exported = append(exported, matches(`# TYPE (loopcar_\w+)`, string(text))...)
	}
	slices.Sort(exported)

	t.Run("the alerts use metrics that exist", func(t *testing.T) {
		for _, name := range matches(`(loopcar_\w+)`, read(t, alertsFile)) {
			ok(t, hasData(prometheus, name))
		}
	})
	t.Run("the manual lists what is exported", func(t *testing.T) {
		if diff := cmp.Diff(exported, matches("`(loopcar_\\w+)`", read(t, manual))); diff != "" {
			t.Errorf("-exported +listed:\n%s", diff)
		}
	})
}

func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
	}
	ok(t, json.Unmarshal([]byte(read(t, dashboardFile)), &dashboard))
	for _, v := range dashboard.Templating.List {
		if v.Type == "query" {
			// label_values is Grafana's own function.
			series := strings.TrimSuffix(strings.TrimPrefix(v.Query, "label_values("), ", "+v.Name+")")
			queries = append(queries, fmt.Sprintf(`%s and on (%s) up{%[2]s!=""}`, series, v.Name))
		}
	}
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 && panel.Type != "row" {
			t.Fatalf("panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	return queries
}

// hasData demands a number: the quantile of an empty histogram is NaN, which draws nothing.
func hasData(prometheus, query string) error {
	answer, err := program.GetJSON[struct {
		Data struct{ Result []json.RawMessage }
	}](prometheus, "/api/v1/query?query="+url.QueryEscape("("+query+") < Inf"))
	if err == nil && len(answer.Data.Result) == 0 {
		err = fmt.Errorf("no data for %s", query)
	}
	return err
}

func write(t *testing.T, dir, name, text string) string {
	path := filepath.Join(dir, name)
	ok(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
