package main

import (
	"fmt"
	"html"
	"strings"
)

// The chart is a grid of panels, one for each charted row, with a bar for each proxy. Sizes are in pixels.
const (
	chartColumns            = 3
	panelWidth, panelHeight = 310, 186
	labelWidth, barsWidth   = 104, 150
	barPitch, barHeight     = 20, 14
	margin                  = 16
)

func chart(results []*result) string {
	var panels strings.Builder
	count := 0
	for _, r := range results {
		for _, row := range r.rows {
			if row.charted {
				fmt.Fprintf(&panels, "<g transform=\"translate(%d %d)\">\n%s</g>\n",
					margin+count%chartColumns*panelWidth, margin+count/chartColumns*panelHeight, panel(r, row.metric))
				count++
			}
		}
	}
	width, height := chartColumns*panelWidth+margin, (count+chartColumns-1)/chartColumns*panelHeight+2*margin
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
%[3]s<text x="%[4]d" y="%[5]d" fill="#59636e">Bars are medians, and lines span the middle half of the rounds.</text>
</svg>
`, width, height, panels.String(), margin, height-margin)
}

func panel(r *result, m metric) string {
	var svg strings.Builder
	better := "lower"
	if m.higherWins {
		better = "higher"
	}
	fmt.Fprintf(&svg, "<text y=\"12\" font-size=\"13\" font-weight=\"bold\">%s</text>\n<text y=\"29\" fill=\"#59636e\">%s; %s is better</text>\n",
		html.EscapeString(r.title), html.EscapeString(m.name), better)

	var longest float64
	for _, s := range r.subjects {
		if figure := r.spread(s, m); s.role != floor && figure.high > longest {
			longest = figure.high
		}
	}
	x := func(value float64) float64 { return labelWidth + max(value, 0)/longest*barsWidth }
	y := 40
	for _, s := range r.subjects {
		if s.role == floor {
			continue
		}
		colour, baseline := "#b6bfc9", y+barHeight-3
		if s.role == ours {
			colour = "#2f81f7"
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labelWidth-8, baseline, html.EscapeString(s.name))
		if figure := r.spread(s, m); figure.known() && longest > 0 {
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`, labelWidth, y, x(figure.median)-labelWidth, barHeight, colour)
			fmt.Fprintf(&svg, `<path d="M%.1f %dH%.1f" stroke="#1f2328"/>`, x(figure.low), y+barHeight/2, x(figure.high))
			fmt.Fprintf(&svg, "<text x=\"%.1f\" y=\"%d\">%s</text>\n", x(figure.high)+5, baseline, formatFigure(figure.median))
		} else {
			fmt.Fprintf(&svg, "<text x=\"%d\" y=\"%d\" fill=\"#59636e\">failed</text>\n", labelWidth, baseline)
		}
		y += barPitch
	}
	return svg.String()
}
