package screen

import "testing"

func TestTableAlignsWithOrWithoutColour(t *testing.T) {
	var p Page
	p.Table([]string{"POD", "LAG", "STATE"}, [][]Span{
		{Text("a"), Bad.Of("250µs"), Text("")},
		{Text("db-0"), Text("a long message in a short row")},
	})
	if got, want := p.Render(false), "POD    LAG     STATE\na      250µs\ndb-0   a long message in a short row\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	p.lines = p.lines[1:2]
	if got, want := p.Render(true), "a      \x1b[31m250µs\x1b[0m\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAPodsWordsStayText(t *testing.T) {
	var p Page
	p.Table(nil, [][]Span{{Text("\x1b[2J\r\nok\u009b\u202e"), Text("é")}})
	if got, want := p.Render(true), `\x1b[2J\r\nok\u009b\u202e   é`+"\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCropCountsWrappedLines(t *testing.T) {
	p := Page{Width: 10}
	for _, line := range []string{"one row", "", "this takes two", "cut", "cut"} {
		p.Line(Text(line))
	}
	p.Crop(6)
	if got, want := p.Render(false), "one row\n\nthis takes two\n... 2 more (--once prints all)\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestUnits(t *testing.T) {
	for _, c := range [][2]string{
		{Bytes(0), "0"}, {Bytes(1023), "1023"}, {Bytes(1536), "1.5Ki"}, {Bytes(1<<20 - 1), "1Mi"}, {Bytes(5 << 40), "5Ti"},
		{Count(0.5), "0.5"}, {Count(999.6), "1k"}, {Count(12345), "12k"},
		{Seconds(0), "-"}, {Seconds(0.00025), "250µs"}, {Seconds(0.00999), "10ms"}, {Seconds(2500), "2500s"},
		{Bar(-5).Text, "░░░░░░░░░░   0%"}, {Bar(34).Text, "███░░░░░░░  34%"}, {Bar(250).Text, "██████████ 100%"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
