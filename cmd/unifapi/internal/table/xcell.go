package table

import (
	"regexp"
	"slices"
	"strings"
)

// XValue is a kind of value that X's operations take in their paths.
type XValue struct {
	// what describes the value, for a message.
	what string
	// plain matches the value itself, and inLink the path of a link to X that holds it.
	plain, inLink *regexp.Regexp
}

// The kinds of value.
var (
	XUsername = &XValue{
		"an X username, which has up to 15 letters, digits or underscores",
		regexp.MustCompile(`^\w{1,15}$`), regexp.MustCompile(`^(?:intent/\w+\?screen_name=|@)?(\w+)(?:[/?#&]|$)`),
	}
	XUserID = &XValue{
		"an X user's id, which is a number; /x/users/by/username/{username} gives the id for a name",
		digits, regexp.MustCompile(`^(?:i/user/|intent/\w+\?user_id=)(\d+)(?:[/?#&]|$)`),
	}
	XPostID = &XValue{
		"a post's id, which is a number",
		digits, regexp.MustCompile(`^(?:\w+|i/web)/status(?:es)?/(\d+)(?:[/?#]|$)`),
	}
)

var (
	digits = regexp.MustCompile(`^\d{1,24}$`)
	xLink  = regexp.MustCompile(`(?i)^(?:https?://)?(?:(?:www|m|mobile)\.)?(?:x|twitter)\.com/(?:#!/)?(\S*)$`)
	// xPages are the first parts of links that lead to no profile.
	xPages = strings.Fields(`i home explore search hashtag intent share compose settings messages notifications
		login signup tos privacy`)
)

// extract returns the value in a cell, which may be a link, and false if there is none.
func (x *XValue) extract(cell string) (string, bool) {
	if link := xLink.FindStringSubmatch(cell); link != nil {
		if value := x.inLink.FindStringSubmatch(link[1]); value != nil && !slices.Contains(xPages, strings.ToLower(value[1])) {
			cell = value[1]
		}
	}
	return cell, x.plain.MatchString(cell)
}
