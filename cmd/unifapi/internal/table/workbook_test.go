package table

import (
	"archive/zip"
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/xuri/excelize/v2"
)

type row = []any

// bookOf returns a workbook of one sheet.
func bookOf(t *testing.T, rows ...row) string {
	return editedBook(t, func(*excelize.File) error { return nil }, rows...)
}

// editedBook is like bookOf, but edits the workbook before it is saved.
func editedBook(t *testing.T, edit func(*excelize.File) error, rows ...row) string {
	book := excelize.NewFile()
	var file strings.Builder
	var err error
	for i, cells := range rows {
		err = errors.Join(err, book.SetSheetRow("Sheet1", "A"+strconv.Itoa(i+1), &cells))
	}
	if err := errors.Join(err, edit(book), book.Write(&file), book.Close()); err != nil {
		t.Fatal(err)
	}
	return file.String()
}

func TestAWorkbookIsReadByValue(t *testing.T) {
	t.Parallel()
	builtIn := func(id int) excelize.Style { return excelize.Style{NumFmt: id} }
	custom := func(code string) excelize.Style { return excelize.Style{CustomNumFmt: &code} }
	for _, c := range []struct {
		value any
		style excelize.Style
		want  string
	}{
		{123456789012345, builtIn(0), "123456789012345"},
		{4410021, builtIn(4), "4410021"},
		{4410021, builtIn(11), "4410021"},
		{0.125, builtIn(9), "0.125"},
		{-1234.5, custom(`#,##0 "days";[Red](#,##0)`), "-1234.5"},
		{"1234567890123456789", builtIn(0), "1234567890123456789"},
		{"007", builtIn(14), "007"},
		{true, builtIn(0), "TRUE"},
		{46296, builtIn(14), "2026-10-01"},
		{46296, builtIn(17), "2026-10-01"},
		{46296, custom(`[$-407]d\.\ mmmm\ yy;@`), "2026-10-01"},
		{46296.395833333336, builtIn(22), "2026-10-01T09:30:00"},
		{46296.75, custom("dd/mm/yy"), "2026-10-01T18:00:00"},
		{0.75, builtIn(18), "18:00:00"},
		{0.395833333333333, custom("h:mm AM/PM"), "09:30:00"},
	} {
		book := editedBook(t, func(book *excelize.File) error {
			style, err := book.NewStyle(&c.style)
			return errors.Join(err, book.SetCellStyle("Sheet1", "A2", "A2", style))
		}, row{"q"}, row{c.value})
		wantValues(t, "a.xlsx", book, wanting(queryColumn), c.want)
	}
}

func TestDatesThatCountFrom1904(t *testing.T) {
	t.Parallel()
	book := editedBook(t, func(book *excelize.File) error {
		style, err := book.NewStyle(&excelize.Style{NumFmt: 14})
		return errors.Join(err, book.SetCellStyle("Sheet1", "A2", "A2", style),
			book.SetWorkbookProps(&excelize.WorkbookPropsOptions{Date1904: new(true)}))
	}, row{"q"}, row{44834})
	wantValues(t, "a.xlsx", book, wanting(queryColumn), "2026-10-01")
}

func TestAWorkbookThatLibreOfficeSaved(t *testing.T) {
	t.Parallel()
	file, err := os.ReadFile("testdata/libreoffice.xlsx")
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"id":    "4410021|1234567890123456789|123456789012345",
		"name":  "Zoë|@zoë|007",
		"when":  "2026-10-01|2026-10-01T09:30:00|09:30:00",
		"share": "0.125|-1.5|empty_cell",
		"sum":   "4410022|0.3|empty_cell",
	} {
		wantValues(t, "a.xlsx", string(file), wanting(Column{Name: name}), want)
	}
	for sheet, want := range map[string]string{
		"rounded": "line 2: {id} is 1.23456789012346E+18, a number that a spreadsheet has rounded",
		"Failed":  "line 2: {id} is #N/A",
		"Lead":    `it has no sheet "Lead", but ["Leads"`,
	} {
		wantRefusal(t, "a.xlsx", string(file), Options{Columns: []Column{idColumn}, Sheet: sheet}, want)
	}
}

func TestALongIDInANumberCellIsRefused(t *testing.T) {
	t.Parallel()
	for name, ids := range map[string][]row{
		"float64.xlsx":   {{"id"}, {1234567890123456768}},
		"lone.xlsx":      {{"id"}, {1234567890123450000}, {"1745678901234567891"}},
		"several.xlsx":   {{"id"}, {1234567890123450000}, {1745678901234560000}},
		"16 digits.xlsx": {{"id"}, {1234567890123450}, {2234567890123450}, {3234567890123450}, {4234567890123450}},
	} {
		wantRefusal(t, name, bookOf(t, ids...), wanting(idColumn), "line 2: {id} is 1", "rounded")
	}
}

func TestTheFirstVisibleSheetIsRead(t *testing.T) {
	t.Parallel()
	book := editedBook(t, func(book *excelize.File) error {
		shown, err := book.NewSheet("Shown")
		book.SetActiveSheet(shown)
		return errors.Join(err, book.SetSheetCol("Shown", "A1", &row{"id", 2, 3}),
			book.SetRowVisible("Shown", 2, false), book.SetSheetVisible("Sheet1", false))
	}, row{"id"}, row{1})
	wantValues(t, "piped", book, wanting(idColumn), "2|3")
	wantValues(t, "piped", book, Options{Columns: []Column{idColumn}, Sheet: "Sheet1"}, "1")
	wantRefusal(t, "a.csv", "id\n1\n", Options{Columns: []Column{idColumn}, Sheet: "Shown"}, "it is not a workbook")
}

func TestSheetsWithNoDataArePassedOver(t *testing.T) {
	t.Parallel()
	book := editedBook(t, func(book *excelize.File) error {
		chart := excelize.Chart{Type: excelize.Col, Series: []excelize.ChartSeries{{Values: "Leads!$A$2"}}}
		style, styleErr := book.NewStyle(&excelize.Style{NumFmt: 14})
		chartErr := book.AddChartSheet("Chart", &chart)
		_, err := book.NewSheet("Leads")
		return errors.Join(styleErr, chartErr, err,
			book.SetCellStyle("Sheet1", "A1", "B2", style), book.SetSheetCol("Leads", "A1", &row{"id", 7}))
	})
	wantValues(t, "a.xlsx", book, wanting(idColumn), "7")
	wantRefusal(t, "a.xlsx", book, Options{Columns: []Column{idColumn}, Sheet: "Chart"}, "it is empty")
}

func TestAHiddenSheetDoesNotStandInForAnEmptyOne(t *testing.T) {
	t.Parallel()
	book := editedBook(t, func(book *excelize.File) error {
		shown, err := book.NewSheet("Shown")
		book.SetActiveSheet(shown)
		return errors.Join(err, book.SetSheetVisible("Sheet1", false))
	}, row{"id"}, row{1})
	wantRefusal(t, "a.xlsx", book, wanting(idColumn), `sheet "Shown"`, "it is empty")
}

func TestASheetsExactNameComesFirst(t *testing.T) {
	t.Parallel()
	const spaced = "Sheet1 "
	book := editedBook(t, func(book *excelize.File) error {
		_, err := book.NewSheet(spaced)
		return errors.Join(err, book.SetSheetCol(spaced, "A1", &row{"id", 2}))
	}, row{"id"}, row{1})
	for sheet, want := range map[string]string{"Sheet1": "1", "sheet1": "1", spaced: "2"} {
		wantValues(t, "a.xlsx", book, Options{Columns: []Column{idColumn}, Sheet: sheet}, want)
	}
}

func TestAZeroThatAwaitsRecalculationIsNoResult(t *testing.T) {
	t.Parallel()
	withResult := func(result int, recalculate bool) string {
		return editedBook(t, func(book *excelize.File) error {
			return errors.Join(book.SetCellFormula("Sheet1", "A3", "B3"),
				book.SetCalcProps(&excelize.CalcPropsOptions{FullCalcOnLoad: &recalculate}))
		}, row{"q"}, row{0}, row{result})
	}
	wantRefusal(t, "a.xlsx", withResult(0, true), wanting(queryColumn), `0 in place of its result (cell "A3")`)
	wantValues(t, "a.xlsx", withResult(0, false), wanting(queryColumn), "0|0")
	wantValues(t, "a.xlsx", withResult(5, true), wanting(queryColumn), "0|5")
}

// zipClaiming returns a small zip file with empty parts that claim to have a size.
func zipClaiming(t *testing.T, size uint64, parts ...string) string {
	var file strings.Builder
	archive := zip.NewWriter(&file)
	for _, part := range parts {
		if _, err := archive.CreateRaw(&zip.FileHeader{Name: part, UncompressedSize64: size}); err != nil {
			t.Fatal(err)
		}
	}
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	return file.String()
}

// withSheet returns a workbook whose sheet has some rows of XML.
func withSheet(t *testing.T, rows string) string {
	return withSheetAt(t, "worksheets/data.xml", "xl/worksheets/data.xml", rows, "")
}

// withSheetAt is like withSheet, but has the link to the sheet, its part, and the XML of the shared texts.
func withSheetAt(t *testing.T, link, part, rows, texts string) string {
	const relationships = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
	linkTo := func(kind, target string) string {
		return `<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">` +
			`<Relationship Id="r1" Type="` + relationships + "/" + kind + `" Target="` + target + `"/></Relationships>`
	}
	const main = ` xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"`
	files := fstest.MapFS{}
	for name, text := range map[string]string{
		"_rels/.rels":                linkTo("officeDocument", "xl/workbook.xml"),
		"xl/_rels/workbook.xml.rels": linkTo("worksheet", link),
		"xl/workbook.xml": `<workbook` + main + ` xmlns:r="` + relationships + `">` +
			`<sheets><sheet name="Data" sheetId="1" r:id="r1"/></sheets></workbook>`,
		"xl/sharedStrings.xml": "<sst" + main + ">" + texts + "</sst>",
		part:                   "<worksheet" + main + "><sheetData>" + rows + "</sheetData></worksheet>",
	} {
		files[name] = &fstest.MapFile{Data: []byte(text)}
	}
	var file strings.Builder
	archive := zip.NewWriter(&file)
	if err := errors.Join(archive.AddFS(files), archive.Close()); err != nil {
		t.Fatal(err)
	}
	return file.String()
}

func TestAnIDThatAnEarlierJobContradictsIsRefused(t *testing.T) {
	t.Parallel()
	userID := wanting(Column{Name: "id", ID: true, X: XUserID})
	wantValues(t, "a.csv", "id,data.id\n1,1\n2,\n", userID, "1|2")
	wantRefusal(t, "a.csv", "id,handle,data.id\n1,ada,101\n", userID, "line 2", `"data.id" has 101`)
}

func TestWhatIsNoUsableWorkbookIsRefused(t *testing.T) {
	t.Parallel()
	const tooLarge = "unzipped, the workbook has over"
	const sheet1, sheet2 = "xl/worksheets/sheet1.xml", "xl/worksheets/sheet2.xml"
	for _, c := range []struct{ name, file, want string }{
		{"sheets.xlsx", zipClaiming(t, 2<<30+1, sheet1, sheet2), tooLarge},
		{"sum overflows.xlsx", zipClaiming(t, 1<<63, sheet1, sheet2), tooLarge},
		{"text.xlsx", zipClaiming(t, 256<<20+1, "xl/sharedStrings.xml"), tooLarge},
		{"pictures.xlsx", zipClaiming(t, 32<<20+1, "xl/media/1.png", "xl/media/2.png"), tooLarge},
		{"styles.xlsx", zipClaiming(t, 4<<20+1, "xl/styles.xml"), tooLarge},
		{"ampersand.xlsx", withSheet(t, `<row><c t="str"><v>R & D</v></c></row>`), "XML syntax error"},
		{"unsaved.xlsx", withSheet(t, `<row><c r="A1"><f>1+1</f><v></v></c></row>`), `no saved result (cell "A1")`},
		{"long.xlsx", withSheet(t, "<row><c><v>"+strings.Repeat("1", 2<<20)+"</v></c></row>"), "a cell is over 1 MiB"},
		{"runs.xlsx", withSheet(t, "<row><c><is>"+strings.Repeat("<r><t>a</t></r>", 1<<17)+"</is></c></row>"), "over 1 MiB"},
		{"no part.xlsx", withSheetAt(t, "a.xml", "xl/b.xml", "", ""), "its cells are missing"},
		{"a.ods", zipClaiming(t, 0, "content.xml"), "cannot be read as an .xlsx workbook"},
		{"cut.xlsx", bookOf(t, row{"id"}, row{1})[:500], "the workbook is damaged"},
		{"empty.xlsx", bookOf(t), "it is empty"},
		{"a.xls", "\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "an old .xls workbook"},
	} {
		wantRefusal(t, c.name, c.file, wanting(idColumn), c.want)
	}
}

func TestASheetIsCheckedWhereverItIsStored(t *testing.T) {
	t.Parallel()
	const header = `<row><c t="s"><v>0</v></c></row>`
	for link, part := range map[string]string{
		"worksheets/sheet1.xml":     `xl\worksheets\sheet1.xml`,
		"sheet1.xml":                "xl/sheet1.xml",
		"worksheets/2026/data.xml":  "xl/worksheets/2026/data.xml",
		"/XL/Worksheets/Sheet1.XML": "XL/Worksheets/Sheet1.XML",
		"../tabs/one.dat":           "tabs/one.dat",
	} {
		t.Run(part, func(t *testing.T) {
			withCell := func(cell string) string {
				return withSheetAt(t, link, part, header+`<row><c r="A2">`+cell+`</c></row>`, "<si><t>id</t></si>")
			}
			wantValues(t, "a.xlsx", withCell("<f>1+1</f><v>2</v>"), wanting(idColumn), "2")
			wantRefusal(t, "a.xlsx", withCell("<f>1+1</f>"), wanting(idColumn), `no saved result (cell "A2")`)
		})
	}
}

func TestOnlyTheSheetThatIsReadNeedsSavedResults(t *testing.T) {
	t.Parallel()
	book := editedBook(t, func(book *excelize.File) error {
		_, err := book.NewSheet("Totals")
		return errors.Join(err, book.SetCellFormula("Totals", "A1", "COUNT(Sheet1!A:A)"))
	}, row{"id"}, row{1})
	wantValues(t, "a.xlsx", book, wanting(idColumn), "1")
	wantRefusal(t, "a.xlsx", book, Options{Columns: []Column{idColumn}, Sheet: "Totals"}, "no saved result")
}

func TestASharedTextCountsInEachCellThatShowsIt(t *testing.T) {
	t.Parallel()
	texts := "<si><t>id</t></si><si><t>" + strings.Repeat("a", 512<<10) + "</t></si>"
	withCells := func(rows, cells int, text string) string {
		row := "<row><c><v>7</v></c>" + strings.Repeat(`<c t="s"><v>`+text+`</v></c>`, cells) + "</row>"
		return withSheetAt(t, "a.xml", "xl/a.xml", `<row><c t="s"><v>0</v></c></row>`+strings.Repeat(row, rows), texts)
	}
	wantValues(t, "a.xlsx", withCells(2, 65, "1"), wanting(idColumn), "7|7")
	wantRefusal(t, "a.xlsx", withCells(1, 130, "1"), wanting(idColumn), "the row is over 64 MiB")
	wantRefusal(t, "a.xlsx", withCells(1, 1, "2"), wanting(idColumn), "the text of cell")
}
