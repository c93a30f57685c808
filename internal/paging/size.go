package paging

import (
	"fmt"
	"strconv"

	"github.com/unifapi/unifapi/internal/operation"
)

// pageSize returns the size to ask for when so many more rows are wanted, or 0 if the request
// should stay as the caller wrote it. wanted is 0 for all rows, and own is the caller's size, if any.
func pageSize(op operation.Facts, own string, wanted int) (int, error) {
	if wanted < 1 || op.Page.Param == "" {
		return 0, nil
	}
	most := op.Page.Most
	if own != "" && own != "null" {
		n, err := strconv.Atoi(own)
		if err != nil || n < 1 {
			return 0, fmt.Errorf("the page size in %s, %.20s, is not a count of 1 or more", op.Page.Param, own)
		}
		most = min(most, n)
	}
	size := min(wanted, most)
	if !op.Unpaged {
		// Leave each later page the rows that its minimum pays for: 1,010 go as 960 and 50.
		least, laterPages := min(int(op.Tariff.Minimum), most), (wanted-1)/most
		size = min(size, max(wanted-laterPages*least, least))
	}
	if strconv.Itoa(size) == own {
		return 0, nil
	}
	return size, nil
}
