// Package screen lays out text for a terminal. Whatever it is given stays
// text: a pod's own words cannot move the cursor or forge a line.
package screen

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Style is an ANSI text attribute.
type Style string

// The styles.
const (
	Plain Style = ""
	Bold  Style = "1"
	Faint Style = "2"
	Bad   Style = "31"
	Good  Style = "32"
	Warn  Style = "33"
)

// Span is text in one style.
type Span struct {
	Text  string
	Style Style
}

// Text returns a plain span.
func Text(text string) Span { return Span{Text: text} }

// Of returns a span in the style.
func (s Style) Of(text string) Span { return Span{text, s} }

// If returns the style when the condition holds, and otherwise Plain.
func (s Style) If(condition bool) Style {
	if condition {
		return s
	}
	return Plain
}

// Page gathers lines.
type Page struct{ lines [][]Span }

// Line adds a line.
func (p *Page) Line(spans ...Span) {
	line := make([]Span, len(spans))
	for i, s := range spans {
		line[i] = Span{Printable(s.Text), s.Style}
	}
	p.lines = append(p.lines, line)
}

// Table adds rows in aligned columns, under a heading unless that is nil.
func (p *Page) Table(heading []string, rows [][]Span) {
	const gap = 3
	if heading != nil {
		first := make([]Span, len(heading))
		for i, name := range heading {
			first[i] = Bold.Of(name)
		}
		rows = append([][]Span{first}, rows...)
	}
	widths := map[int]int{}
	for _, row := range rows {
		// A row's last cell may run on, so that a short row can end in a long message.
		for i, cell := range row[:len(row)-1] {
			widths[i] = max(widths[i], width(cell))
		}
	}
	for _, row := range rows {
		var line []Span
		for i, cell := range row[:len(row)-1] {
			line = append(line, cell, Text(strings.Repeat(" ", widths[i]-width(cell)+gap)))
		}
		p.Line(append(line, row[len(row)-1])...)
	}
}

func width(s Span) int { return utf8.RuneCountInString(Printable(s.Text)) }

// Render returns the page's text.
func (p *Page) Render(colour bool) string {
	var b strings.Builder
	for _, line := range p.lines {
		var text string
		for _, s := range line {
			if colour && s.Style != Plain {
				s.Text = "\x1b[" + string(s.Style) + "m" + s.Text + "\x1b[0m"
			}
			text += s.Text
		}
		b.WriteString(strings.TrimRight(text, " ") + "\n")
	}
	return b.String()
}

// Crop drops the last lines until the page fits in so many rows of a terminal
// that wraps at so many columns, and says that it did.
func (p *Page) Crop(columns, rows int) {
	used := 0
	for i, line := range p.lines {
		length := 0
		for _, s := range line {
			length += width(s)
		}
		// One row is for the remark, and one for the cursor.
		if used += max(1, (length+columns-1)/columns); used > rows-2 {
			more := len(p.lines) - i
			p.lines = p.lines[:i]
			p.Line(Faint.Of("... " + strconv.Itoa(more) + " more (--once prints all)"))
			return
		}
	}
}

// Printable writes control characters as escapes.
func Printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
