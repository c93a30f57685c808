package bulk

import "testing"

func TestEveryCellReachesTheOutput(t *testing.T) {
	got := string(inputObject([]string{"a", "", "a", ""}, []string{"<\"é\">\n", "x", "y", ""}))
	if want := `{"a":"<\"é\">\n","column 2":"x","column 3":"y"}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
