package table

import (
	"archive/zip"
	"encoding/xml"
	"errors"
	"fmt"
	"path"
	"strings"
)

// The limits on a workbook. Its file and the parts that are no cells are held in memory, and its
// sheets and their text are unzipped to temporary files.
const (
	maxWorkbook = 256 << 20
	maxSheets   = 4 << 30
	maxText     = 256 << 20
	maxStyles   = 4 << 20
	maxOther    = 64 << 20
	// inMemory is the size of the largest sheet, or of its text, that is not unzipped to a file.
	inMemory = 1 << 20
)

// textPart holds the texts that cells share.
const textPart = "xl/sharedstrings.xml"

// parts are the files in a workbook's zip archive, each under its partName.
type parts map[string]*zip.File

// partName returns the one spelling of a part's name.
func partName(name string) string {
	return strings.ToLower(path.Clean("/" + strings.ReplaceAll(name, `\`, "/")))[1:]
}

// partsOf refuses an archive that is too large unzipped. It sorts the parts as excelize does, by their names.
func partsOf(archive *zip.Reader) (parts, error) {
	var sheets, text, styles, other float64 // no part can be larger than it says
	all := parts{}
	for _, part := range archive.File {
		name, size := partName(part.Name), float64(part.UncompressedSize64)
		all[name] = part
		switch {
		case name == textPart:
			text += size
		case strings.HasPrefix(name, "xl/worksheets/sheet") && size > inMemory:
			sheets += size
		case name == "xl/styles.xml":
			styles += size
		default:
			other += size
		}
	}
	if sheets > maxSheets || text > maxText || styles > maxStyles || other > maxOther {
		return nil, errors.New("unzipped, the workbook has over 4 GiB of sheets, 256 MiB of text, 4 MiB of styles " +
			"or 64 MiB of pictures and the rest; save the sheet as CSV")
	}
	return all, nil
}

// relationship is a link from one part to another.
type relationship struct {
	ID     string `xml:"Id,attr"`
	Type   string `xml:",attr"`
	Target string `xml:",attr"`
}

// sheetPart returns the part that holds a sheet's cells. The archive links to the workbook's main
// part, and that links to each sheet under an id.
func (w workbook) sheetPart(index int) (*zip.File, error) {
	main, err := w.parts.follow("", func(r relationship) bool { return path.Base(r.Type) == "officeDocument" })
	if err != nil {
		return nil, err
	}
	id := w.WorkBook.Sheets.Sheet[index].ID
	return w.parts.follow(partName(main.Name), func(r relationship) bool { return r.ID == id })
}

// follow returns the part that a wanted link leads to, from another part, or for "" from the archive.
func (p parts) follow(from string, wanted func(relationship) bool) (*zip.File, error) {
	dir, file := path.Split(from)
	name := dir + "_rels/" + file + ".rels"
	if p[name] == nil {
		return nil, fmt.Errorf("%.60s is missing", name)
	}
	content, err := p[name].Open()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	var links struct{ Relationship []relationship }
	if err := xml.NewDecoder(content).Decode(&links); err != nil {
		return nil, err
	}
	for _, link := range links.Relationship {
		if !path.IsAbs(link.Target) {
			link.Target = dir + link.Target
		}
		if target := p[partName(link.Target)]; wanted(link) && target != nil {
			return target, nil
		}
	}
	return nil, errors.New("its cells are missing")
}
