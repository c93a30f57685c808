package unifapitest_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/unifapi/unifapi/unifapitest"
)

func numbers(n int) (values []string) {
	for i := range n {
		values = append(values, fmt.Sprint(100+i))
	}
	return values
}

func TestBatchFormsMatchTheirSingleForms(t *testing.T) {
	for _, c := range []struct {
		single, batch, data string
		most                int
	}{
		{"/x/users/by/username/", "/x/users/by?usernames=", "[%s]", 100},
		{"/x/users/", "/x/users?ids=", "[%s]", 100},
		{"/x/tweets/", "/x/tweets?ids=", "[%s]", 100},
		{"/tiktok/videos/", "/tiktok/videos/batch", `{"items":[%s]}`, 20},
	} {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 1000})
		batch := func(n int) answer {
			if strings.HasSuffix(c.batch, "=") {
				return ask(t, server, c.batch+strings.Join(numbers(n), ","), "", "")
			}
			body, _ := json.Marshal(map[string][]string{"ids": numbers(n)})
			return ask(t, server, c.batch, string(body), "")
		}
		var records []string
		for _, value := range numbers(c.most) {
			records = append(records, string(ask(t, server, c.single+value, "", "").Data))
		}
		if a, want := batch(c.most), fmt.Sprintf(c.data, strings.Join(records, ",")); string(a.Data) != want ||
			a.Billing.CreditsCharged != float64(c.most) {
			t.Errorf("%s gave %s for %v credits, want %s", c.batch, a.Data, a.Billing.CreditsCharged, want)
		}
		for _, n := range []int{0, c.most + 1} {
			if got := batch(n).Status; got != 400 {
				t.Errorf("%s with %d values gave %d", c.batch, n, got)
			}
		}
	}
}

// askForUsers sends one batch to a new server, and returns the usernames in its answer.
func askForUsers(t *testing.T, how unifapitest.Batches, maxCredits string, names ...string) (a answer, found []string) {
	t.Helper()
	a = ask(t, unifapitest.NewMemoryServer(unifapitest.Config{Batches: how}),
		"/x/users/by?usernames="+strings.Join(names, ","), "", maxCredits)
	var users []struct{ Username string }
	_ = json.Unmarshal(a.Data, &users) // an error has none
	for _, user := range users {
		found = append(found, user.Username)
	}
	return a, found
}

func TestBatchSettings(t *testing.T) {
	for _, c := range []struct {
		how              unifapitest.Batches
		maxCredits, want string
	}{
		{unifapitest.Batches{}, "", "200 [ada bob cy] for 3"},
		{unifapitest.Batches{}, "2", "200 [ada bob] for 2"},
		{unifapitest.Batches{Unsupported: true}, "", "404 [] for 0"},
		{unifapitest.Batches{FailOnMissing: true}, "", "404 [] for 0"},
		{unifapitest.Batches{BillMissing: true}, "", "200 [ada bob cy] for 4"},
		{unifapitest.Batches{UpperCase: true}, "", "200 [ADA BOB CY] for 3"},
		{unifapitest.Batches{RejectOver: 3}, "", "400 [] for 0"},
		{unifapitest.Batches{RejectOver: 4}, "", "200 [ada bob cy] for 3"},
		{unifapitest.Batches{DropAfter: 3}, "", "200 [ada bob] for 2"},
		{unifapitest.Batches{DropRate: 1}, "", "200 [] for 0"},
	} {
		a, found := askForUsers(t, c.how, c.maxCredits, "ada", "missing1", "bob", "cy")
		if got := fmt.Sprintf("%d %v for %v", a.Status, found, a.Billing.CreditsCharged); got != c.want {
			t.Errorf("%+v, cap %q: got %s, want %s", c.how, c.maxCredits, got, c.want)
		}
	}
}

func TestRandomBatchSettingsRepeat(t *testing.T) {
	names := numbers(100)
	twice := func(how unifapitest.Batches) []string {
		_, first := askForUsers(t, how, "", names...)
		if _, second := askForUsers(t, how, "", names...); !slices.Equal(first, second) {
			t.Errorf("%+v: one server gave %v, and another %v", how, first, second)
		}
		return first
	}
	got := twice(unifapitest.Batches{Reorder: true})
	if slices.IsSorted(got) || !slices.Equal(slices.Sorted(slices.Values(got)), names) {
		t.Errorf("Reorder gave %v", got)
	}
	if got := len(twice(unifapitest.Batches{DropRate: 0.25})); got < 60 || got > 90 {
		t.Errorf("dropping a quarter left %d of 100", got)
	}
}

func TestAUsernameThatXForbidsIsRefused(t *testing.T) {
	server := unifapitest.NewMemoryServer(unifapitest.Config{})
	for _, name := range []string{"Ada%20Lovelace", "@ada", "a-b", "sixteen_letters_"} {
		a := ask(t, server, "/x/users/by/username/"+name, "", "")
		if a.Status != 400 || a.Error.Type != "validation_error" {
			t.Errorf("%s gave %+v", name, a)
		}
	}
	a := ask(t, server, "/x/users/by?usernames=a-b,fifteen_letters", "", "")
	if strings.Contains(string(a.Data), "a-b") || !strings.Contains(string(a.Data), "fifteen_letters") ||
		server.Counts().Charged != 1 {
		t.Errorf("the batch gave %s, and the server saw %+v", a.Data, server.Counts())
	}
}
