package bench

import (
	"fmt"
	"image/color"
	"os"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	vgdraw "gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/unifapi/unifapi/internal/sim"
)

// lane is one racer's panel.
type lane struct {
	name string
	sim.Result
}

var (
	blue = color.RGBA{0x00, 0x72, 0xb2, 0xff}
	red  = color.RGBA{0xd5, 0x3e, 0x00, 0xff}
	grey = color.Gray{0xc4}
)

// draw gives each racer a panel, as the fastest ones would hide each other.
func draw(path string, limit sim.Result, lanes []lane) error {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	var minutes float64
	for _, l := range lanes {
		minutes = max(minutes, l.Elapsed.Minutes())
	}
	var panels []*plot.Plot
	for i, l := range lanes {
		p := plot.New()
		p.Title.Text = fmt.Sprintf("%s\n%.1f min, %d refused, %d lost", l.name, l.Elapsed.Minutes(), len(l.Refusals), l.Lost)
		p.X.Label.Text = "minutes"
		best, done := progress(limit, grey, 4), progress(l.Result, blue, 1.3)
		refusals := &plotter.Scatter{GlyphStyle: vgdraw.GlyphStyle{Color: red, Radius: 3, Shape: vgdraw.CrossGlyph{}}}
		for _, at := range l.Refusals {
			completed, _ := slices.BinarySearch(l.Done, at)
			refusals.XYs = append(refusals.XYs, plotter.XY{X: at.Minutes(), Y: float64(completed)})
		}
		p.Add(best, done, refusals)
		p.X.Min, p.X.Max, p.Y.Min, p.Y.Max = 0, minutes, 0, float64(len(limit.Done))
		if i == 0 {
			p.Y.Label.Text = "calls completed"
			p.Legend.Add("the limit", best)
			p.Legend.Add("completed", done)
			p.Legend.Add("429", refusals)
		}
		panels = append(panels, p)
	}

	canvas := vgimg.NewWith(vgimg.UseWH(900, 270), vgimg.UseDPI(120))
	tiles := vgdraw.Tiles{Rows: 1, Cols: len(panels), PadX: 12, PadTop: 8, PadBottom: 8, PadLeft: 8, PadRight: 12}
	for i, area := range plot.Align([][]*plot.Plot{panels}, tiles, vgdraw.New(canvas))[0] {
		panels[i].Draw(area)
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := (vgimg.PngCanvas{Canvas: canvas}).WriteTo(file); err != nil {
		return err
	}
	return file.Close()
}

func progress(r sim.Result, c color.Color, width vg.Length) *plotter.Line {
	line := &plotter.Line{StepStyle: plotter.PostStep, LineStyle: vgdraw.LineStyle{Color: c, Width: width}}
	for i, at := range r.Done {
		line.XYs = append(line.XYs, plotter.XY{X: at.Minutes(), Y: float64(i + 1)})
	}
	return line
}
