package cache

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"time"
)

// version is the stored format: a line of JSON, and then the body.
const version = 1

// errNewer reports an entry that a later release wrote, and that is left alone.
var errNewer = errors.New("the entry is in a newer format")

// Entry is one answer.
type Entry struct {
	Status      int    `json:"status"`
	ContentType string `json:"content_type,omitempty"`
	// Stored is on the store's clock.
	Stored time.Time `json:"stored"`
	Body   []byte    `json:"-"`
}

type head struct {
	Version int `json:"version"`
	Entry
	// Checksum covers the other fields and the body.
	Checksum uint32 `json:"crc32"`
}

func (e Entry) checksum() uint32 {
	fields := fmt.Appendf(nil, "%d %s %d\n", e.Status, e.ContentType, e.Stored.UnixMilli())
	return crc32.Update(crc32.ChecksumIEEE(fields), crc32.IEEETable, e.Body)
}

func (e Entry) encode() []byte {
	line, _ := json.Marshal(head{version, e, e.checksum()}) // only a time beyond the year 9999 fails
	return append(append(line, '\n'), e.Body...)
}

func decode(data []byte) (Entry, error) {
	line, body, _ := bytes.Cut(data, []byte("\n"))
	var h head
	err := json.Unmarshal(line, &h)
	h.Body = body
	switch {
	case h.Version > version:
		return Entry{}, errNewer
	case err != nil || h.Version != version || h.Checksum != h.checksum():
		return Entry{}, errors.New("the entry is damaged")
	}
	return h.Entry, nil
}
