package bench

import (
	"fmt"
	"image/color"
	"os"
	"slices"
	"time"

	xfont "golang.org/x/image/font"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	vgdraw "gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/unifapi/unifapi/internal/sim"
)

// pictured is how much of the race the picture shows.
const pictured = 9*time.Minute + 45*time.Second

// curves are drawn in this order. Ours are wide, so that they show under a peer that
// keeps pace with them.
var curves = []struct {
	racer *lookupRacer
	color color.Color
	width vg.Length
	// lift moves the label up from the end of its curve, to keep labels apart.
	lift vg.Length
}{
	{batched, color.RGBA{0x00, 0x72, 0xb2, 0xff}, 5, -16},
	{slowLoader, color.RGBA{0xe0, 0x8a, 0x00, 0xff}, 1.5, 16},
	{quickLoader, color.RGBA{0xc0, 0x30, 0x20, 0xff}, 1.5, 4},
	{unbatched, color.RGBA{0x3d, 0x9b, 0xd6, 0xff}, 5, 42},
	{retried, color.Gray{0x40}, 1.5, 4},
}

// draw plots each racer's results over time, with its figures at the end of its curve.
func draw(path string, results map[*lookupRacer]*sim.LookupResult) error {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	p := plot.New()
	p.Title.Text = "Looking up users at 60 calls a minute (1,000 workers, simulated)"
	p.Title.TextStyle.Font.Size, p.Title.Padding = 15, 12
	p.X.Label.Text, p.Y.Label.Text = "minutes", "results"
	p.X.Tick.Marker, p.Y.Tick.Marker = ticksEvery(1), ticksEvery(10_000)
	p.Add(&plotter.Grid{Horizontal: vgdraw.LineStyle{Color: color.Gray{0xe4}, Width: 0.5}})
	ends := make([]plotter.XY, len(curves))
	for i, c := range curves {
		line := &plotter.Line{StepStyle: plotter.PostStep, LineStyle: vgdraw.LineStyle{Color: c.color, Width: c.width}}
		for at := time.Duration(0); at <= pictured; at += time.Second {
			done, _ := slices.BinarySearch(results[c.racer].Done, at)
			ends[i] = plotter.XY{X: at.Minutes(), Y: float64(done)}
			line.XYs = append(line.XYs, ends[i])
		}
		p.Add(line)
	}
	p.Y.Max = 60_000

	canvas := vgimg.NewWith(vgimg.UseWH(760, 380), vgimg.UseDPI(132))
	area := vgdraw.Crop(vgdraw.New(canvas), 10, -235, 8, -10)
	p.Draw(area)
	data := p.DataCanvas(area)
	x, y := p.Transforms(&data)
	for i, c := range curves {
		r, at := results[c.racer], vg.Point{X: x(ends[i].X) + 10, Y: y(ends[i].Y) + c.lift}
		style := p.Legend.TextStyle
		style.Color, style.Font.Size = color.Gray{0x30}, 12
		area.FillText(style, at.Sub(vg.Point{Y: 15}),
			fmt.Sprintf("%s a minute, %s refused, %s lost", commas(r.PerMinute()), commas(r.Counts.Refused), commas(r.Wrong)))
		style.Color, style.Font.Size, style.Font.Weight = c.color, 14, xfont.WeightBold
		area.FillText(style, at, c.racer.name)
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

func ticksEvery(step float64) plot.TickerFunc {
	return func(_, most float64) (ticks []plot.Tick) {
		for value := 0.0; value <= most; value += step {
			ticks = append(ticks, plot.Tick{Value: value, Label: commas(value)})
		}
		return ticks
	}
}

// commas writes a rounded number with its thousands set apart.
func commas[N int | float64](n N) string {
	return message.NewPrinter(language.English).Sprintf("%.0f", float64(n))
}
