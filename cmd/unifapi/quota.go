package main

import (
	"context"
	"fmt"
	"time"
)

type quotaCommand struct{ storeFlags }

func (c *quotaCommand) Run(ctx context.Context) error {
	s := settings{storeFlags: c.storeFlags, PerCallCredits: 1} // it makes no call
	session, err := s.openOwn()
	if err != nil {
		return err
	}
	defer session.close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	budget, err := session.transport.LoadSnapshot(ctx)
	if err != nil {
		return fmt.Errorf("reading the budget from %s: %w", session.storeName, err)
	}

	text := "quota:  unknown, as no run that shares this state has had an answer in the last window\n"
	if budget.Known {
		text = fmt.Sprintf("quota:  %d of %d calls left\n", budget.Remaining, budget.Limit)
		if !budget.Reset.IsZero() {
			text += fmt.Sprintf("resets: in %v, if nothing more is sent\n", time.Until(budget.Reset).Round(time.Second))
		}
		text += fmt.Sprintf("as of:  %v ago\n", budget.Age.Round(time.Second))
	}
	_, err = fmt.Fprintf(stdout{}, "%sapi:    %s\nstate:  %s\n", text, s.baseURL(), session.storeName)
	return err
}
