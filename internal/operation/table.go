package operation

import (
	"regexp"
	"strings"
)

// row is the facts about the operations that a method and a pattern match.
type row struct {
	method string // empty for any
	// patterns are paths, parted by spaces. A segment {id} matches digits, and {name} any
	// segment but "search". A pattern that ends in * matches as a prefix.
	patterns string
	facts    Facts
}

var (
	plainID       = regexp.MustCompile(`^[1-9][0-9]{0,23}$`)
	plainUsername = regexp.MustCompile(`^\w{1,15}$`)
	someText      = regexp.MustCompile(`\S`)
	shortText     = regexp.MustCompile(`^\S.{0,249}$`)

	xParams   = strings.Fields("expansions tweet.fields user.fields media.fields place.fields poll.fields")
	xCursors  = []string{"pagination_token", "next_token", "cursor"}
	oneRecord = Tariff{Rate: 1, Minimum: 1}
)

// table is searched in order. Its prices are the vendor's of June 2026.
var table = []row{
	// Lookups that have a batch form, and those forms.
	{"GET", "x/users/{id}", xLookup("/x/users/", "/x/users", "ids", "id")},
	{"GET", "x/users/by/username/*", xLookup("/x/users/by/username/", "/x/users/by", "usernames", "username")},
	{"GET", "x/tweets/{id}", xLookup("/x/tweets/", "/x/tweets", "ids", "id")},
	{"GET", "x/users x/tweets", Facts{Tariff: oneRecord, list: "ids", cursorParams: xCursors}},
	{"GET", "x/users/by", Facts{Tariff: oneRecord, list: "usernames", cursorParams: xCursors}},
	{"GET", "tiktok/videos/{id}", Facts{Tariff: oneRecord, single: true, batch: &BatchForm{
		Max: 20, field: "id", valid: plainID, records: "items",
		singlePath: "/tiktok/videos/", batchPath: "/tiktok/videos/batch", array: "ids",
	}}},
	{"POST", "tiktok/videos/batch", Facts{Tariff: oneRecord, list: "ids"}},

	// Other operations that return one record.
	{"GET", "x/communities/{id}", Facts{Tariff: oneRecord, single: true, cursorParams: xCursors}},
	{"GET", `tiktok/users/{name} tiktok/hashtags/{id} tiktok/music/{id}
		youtube/channels/{name} youtube/videos/{name}
		instagram/users/{name} instagram/posts/{name} instagram/locations/{id} threads/users/{name}
		linkedin/users/{name} linkedin/companies/{name} linkedin/posts/{name}
		linkedin/jobs/{id} linkedin/groups/{id} linkedin/ads/{id}
		reddit/users/{name} reddit/posts/{name} reddit/subreddits/{name}`, Facts{Tariff: oneRecord, single: true}},

	// Arrays of independent inputs.
	{"POST", "seo/keywords/overview seo/keywords/history", keywords(700, 50, someText)},
	{"POST", "seo/keywords/difficulty", keywords(1000, 50, someText)},
	{"POST", "seo/keywords/intent", keywords(1000, 10, someText)},
	{"POST", "geo/keywords/search-volume", keywords(1000, 50, shortText)},
	{"POST", `seo/backlinks/bulk-backlinks seo/backlinks/bulk-new-lost-backlinks
		seo/backlinks/bulk-new-lost-referring-domains seo/backlinks/bulk-ranks seo/backlinks/bulk-referring-domains
		seo/backlinks/bulk-spam-score seo/competitors/bulk-traffic`, targets(50, "target")},
	{"POST", "seo/backlinks/bulk-pages-summary", targets(50, "url")},
	{"POST", "seo/competitors/historical-bulk-traffic", targets(500, "target")},

	// Operations that people repeat to get another answer.
	{"", "geo/answers instagram/explore instagram/reels/recommended reddit/feed/home", Facts{samples: true}},
	{"", "tiktok/feed/recommended", Facts{samples: true}},
	{"", "geo/serp", Facts{samples: true, Unpaged: true}},
	{"", "seo/serp", Facts{
		samplesWith: "include_ai_overview", Unpaged: true, Tariff: Tariff{1, 10}, Page: PageSize{"limit", 10, 200},
	}},

	// Other POSTs whose one answer is all there is.
	{"POST", "events/search local/search maps/search news/search", Facts{
		Unpaged: true, Tariff: Tariff{1, 10}, Page: PageSize{"limit", 0, 700},
	}},
	{"POST", `hotels/search geo/mentions/cross-aggregated-metrics geo/mentions/top-domains geo/mentions/top-pages
		seo/backlinks/bulk-* seo/competitors/domain-rank-overview seo/competitors/historical-rank-overview
		seo/competitors/historical-serps seo/keywords/autocomplete`, Facts{Unpaged: true}},

	// Listings.
	{"GET", "x/users/{id}/tweets x/*", Facts{Tariff: oneRecord, Page: PageSize{"max_results", 0, 100}, cursorParams: xCursors}},
	{"GET", "tiktok/search/videos tiktok/*", Facts{Tariff: oneRecord, Page: PageSize{"limit", 20, 50}}},
	{"POST", "seo/keywords/ideas seo/*", Facts{Tariff: Tariff{1, 50}, Page: PageSize{"limit", 100, 1000}}},
	{"POST", "geo/mentions/search", Facts{Tariff: Tariff{1, 500}, Page: PageSize{"limit", 100, 1000}}},

	// Free operations.
	{"GET", "hacker-news/stories/{name}", Facts{free: true, Page: PageSize{"limit", 100, 500}}},
	{"GET", "hacker-news/stories/{name}/items", Facts{free: true, Page: PageSize{"limit", 20, 50}}},
	{"", "hacker-news/* email/*", Facts{free: true}},
}

func xLookup(singlePath, batchPath, param, field string) Facts {
	form := &BatchForm{
		Max: 100, field: field, valid: plainID, params: xParams,
		singlePath: singlePath, batchPath: batchPath, param: param,
	}
	if field == "username" {
		form.valid, form.IgnoresCase = plainUsername, true
	}
	return Facts{Tariff: oneRecord, single: true, batch: form, cursorParams: xCursors}
}

func keywords(most int, minimum float64, valid *regexp.Regexp) Facts {
	form := &BatchForm{Max: most, Minimum: minimum, field: "keyword", valid: valid, array: "keywords", respells: true}
	return arrayOperation(form)
}

func targets(minimum float64, field string) Facts {
	return arrayOperation(&BatchForm{Max: 1000, Minimum: minimum, field: field, valid: someText, array: "targets"})
}

func arrayOperation(form *BatchForm) Facts {
	form.records = "results"
	return Facts{Unpaged: true, Tariff: Tariff{1, form.Minimum}, list: form.array, batch: form}
}
