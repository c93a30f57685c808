package paging

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// searchAfter names a token with a rule of its own: the other parameters, the offset
// too, must stay as they were in the request whose answer held the first such token.
const searchAfter = "search_after_token"

// offsetReach is how many rows can be had by offset from an operation that has such a token.
const offsetReach = 20_000

// tokenNames are the names under which a paging token comes back and is sent.
var tokenNames = []string{"offset_token", searchAfter, "cursor"}

// pageTokens are the tokens of an answer, in the order of tokenNames.
type pageTokens struct {
	OffsetToken string `json:"offset_token"`
	SearchAfter string `json:"search_after_token"`
	Cursor      string `json:"cursor"`
}

// unknownOffset is the offset of a listing that began at the caller's token.
const unknownOffset = -1

// position is a place in a POST listing: an offset, and maybe a token for it.
type position struct {
	offset           int
	tokenName, token string
	// pinnedOffset is the offset to send beside a search_after_token, in decimal.
	// If it is empty, the caller's own offset is sent, if there is one.
	pinnedOffset string
	// size is the page size to send, or 0 for the caller's own. Only a search_after_token
	// passes it on to the next position.
	size int
}

// withSize returns p with another page size, if it can have that. A search_after_token
// forbids the change, so it gives way to the offset where that reaches the whole page.
func (p position) withSize(size, mostSize int) position {
	switch {
	case p.tokenName != searchAfter:
		p.size = size
	case size != p.size && p.offset != unknownOffset && p.offset+cmp.Or(size, mostSize) <= offsetReach:
		return position{offset: p.offset, size: size}
	}
	return p
}

// advance returns the position after a page with that number of rows. If the page
// has several tokens, the kind that is already in use wins.
func (p position) advance(rows int, tokens pageTokens) position {
	next := position{offset: unknownOffset}
	if p.offset != unknownOffset {
		next.offset = p.offset + rows
	}
	for i, token := range []string{tokens.OffsetToken, tokens.SearchAfter, tokens.Cursor} {
		if token != "" && (next.token == "" || tokenNames[i] == p.tokenName) {
			next.tokenName, next.token = tokenNames[i], token
		}
	}
	if next.tokenName == searchAfter {
		next.pinnedOffset, next.size = p.pinnedOffset, p.size
		if p.token == "" { // the first token: pin the offset that it came from
			next.pinnedOffset = strconv.Itoa(p.offset)
		}
	}
	return next
}

// String is the form of unifapi.Page.Next, which users store: "offset",
// "offset:tokenName:token" or "offset@pinnedOffset:tokenName:token". Any size comes
// before the first colon, as "/size".
func (p position) String() string {
	s := strconv.Itoa(p.offset)
	if p.token == "" {
		return s
	}
	if p.pinnedOffset != "" {
		s += "@" + p.pinnedOffset
	}
	if p.size > 0 {
		s += "/" + strconv.Itoa(p.size)
	}
	return s + ":" + p.tokenName + ":" + p.token
}

func parsePosition(s string) (p position, err error) {
	numbers, rest, _ := strings.Cut(s, ":")
	offsets, size, _ := strings.Cut(numbers, "/")
	offset, pinned, _ := strings.Cut(offsets, "@")
	p.tokenName, p.token, _ = strings.Cut(rest, ":")
	p.offset, _ = strconv.Atoi(offset)
	p.size, _ = strconv.Atoi(size)
	if n, err := strconv.Atoi(pinned); err == nil && n >= 0 {
		p.pinnedOffset = strconv.Itoa(n)
	}
	valid := p.offset >= 0
	if p.token != "" {
		valid = p.offset >= unknownOffset && slices.Contains(tokenNames, p.tokenName)
	}
	if !valid || p.String() != s { // printing it back reveals any part that did not parse
		return p, errors.New("cannot resume: from is not the Next of a page from PostPages")
	}
	return p, nil
}

// bodyFields are the members of a listing's body, without any token.
type bodyFields map[string]json.RawMessage

// body returns the request body for the page at p.
func (p position) body(fields bodyFields) []byte {
	fields = maps.Clone(fields)
	switch {
	case p.token == "":
		fields["offset"] = json.RawMessage(strconv.Itoa(p.offset))
	case p.pinnedOffset != "":
		fields["offset"] = json.RawMessage(p.pinnedOffset)
	case p.tokenName != searchAfter && p.offset != unknownOffset:
		delete(fields, "offset") // the token replaces the offset that the listing began at
	}
	if p.token != "" {
		fields[p.tokenName], _ = json.Marshal(p.token)
	}
	body, _ := json.Marshal(fields) // it is made of valid JSON
	return body
}

// splitBody returns the fields of a caller's body, and the position it starts at.
func splitBody(body []byte) (fields bodyFields, start position, err error) {
	if json.Unmarshal(body, &fields) != nil {
		return nil, start, errors.New("the body of a listing is not a JSON object")
	}
	if raw, ok := fields["offset"]; ok && (json.Unmarshal(raw, &start.offset) != nil || start.offset < 0) {
		return nil, start, fmt.Errorf("the body's offset, %s, is not a count", raw)
	}
	for _, name := range tokenNames {
		var token string
		raw, ok := fields[name]
		switch {
		case ok && json.Unmarshal(raw, &token) != nil:
			return nil, start, fmt.Errorf("the body's %s, %s, is not a string", name, raw)
		case token != "" && start.token != "":
			return nil, start, fmt.Errorf("the body has both %s and %s, but a listing can start from only one",
				start.tokenName, name)
		case token != "":
			start = position{offset: unknownOffset, tokenName: name, token: token}
		}
		delete(fields, name)
	}
	return fields, start, nil
}
