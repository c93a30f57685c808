package unifapitest

import (
	"encoding/json"
	"hash/crc32"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// array is an operation that takes an array of independent values, and has a record for each.
type array struct {
	// member holds the values in the request, and field holds one in a record.
	member, field string
	most, minimum int
}

var arrays = map[string]array{
	"/seo/keywords/overview":                         {"keywords", "keyword", 700, 50},
	"/seo/keywords/history":                          {"keywords", "keyword", 700, 50},
	"/seo/keywords/difficulty":                       {"keywords", "keyword", 1000, 50},
	"/seo/keywords/intent":                           {"keywords", "keyword", 1000, 10},
	"/geo/keywords/search-volume":                    {"keywords", "keyword", 1000, 50},
	"/seo/backlinks/bulk-backlinks":                  {"targets", "target", 1000, 50},
	"/seo/backlinks/bulk-new-lost-backlinks":         {"targets", "target", 1000, 50},
	"/seo/backlinks/bulk-new-lost-referring-domains": {"targets", "target", 1000, 50},
	"/seo/backlinks/bulk-ranks":                      {"targets", "target", 1000, 50},
	"/seo/backlinks/bulk-referring-domains":          {"targets", "target", 1000, 50},
	"/seo/backlinks/bulk-spam-score":                 {"targets", "target", 1000, 50},
	"/seo/backlinks/bulk-pages-summary":              {"targets", "url", 1000, 50},
	"/seo/competitors/bulk-traffic":                  {"targets", "target", 1000, 50},
	"/seo/competitors/historical-bulk-traffic":       {"targets", "target", 1000, 500},
}

func (s *Server) serveArray(w http.ResponseWriter, r *http.Request) {
	a := arrays[r.URL.Path]
	var in map[string]json.RawMessage
	var values []string
	if json.NewDecoder(r.Body).Decode(&in) != nil || json.Unmarshal(in[a.member], &values) != nil {
		replyInvalid(w, `The body has no array of strings in "`+a.member+`".`)
		return
	}
	tooLong := func(value string) bool { return utf8.RuneCountInString(value) > 250 }
	if strings.HasPrefix(r.URL.Path, "/geo/") && slices.ContainsFunc(values, tooLong) {
		replyInvalid(w, "A keyword has more than 250 characters.")
		return
	}
	how := s.config.Batches
	if len(values) == 1 { // this is the single form, which leaves out only what is missing
		how.DropRate, how.DropFirst = 0, 0
	}
	found, b, ok := s.buyBatch(w, r, how, values, a.most, isMissingName)
	if !ok {
		return
	}
	data := record{"results": makeRows(len(found), func(i int) record { return a.record(found[i], how) })}
	for name, value := range in {
		if name == "location" || name == "language" || name == "view" ||
			name == "keywords" && strings.HasPrefix(r.URL.Path, "/seo/") {
			data[name] = value
		}
	}
	writeJSON(w, http.StatusOK, envelope[record]{RequestID: requestID, Data: data, Billing: b})
}

func (a array) record(value string, how Batches) record {
	if a.member == "targets" {
		return record{a.field: value, "rank": crc32.ChecksumIEEE([]byte(value)) % 1000}
	}
	value = strings.ToLower(value)
	if how.Respell {
		words := strings.FieldsFunc(value, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsPunct(r) })
		value = strings.Join(words, " ")
	}
	return record{a.field: value, "search_volume": crc32.ChecksumIEEE([]byte(value)) % 100_000}
}
