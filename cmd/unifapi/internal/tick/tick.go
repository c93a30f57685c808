// Package tick repeats work in the background.
package tick

import "time"

// Every calls f at intervals until stop is called. When stop returns, f is not running.
func Every(interval time.Duration, f func()) (stop func()) {
	quit := make(chan struct{})
	go func() {
		for {
			select {
			case <-quit:
				return
			case <-time.After(interval):
				f()
			}
		}
	}()
	return func() { quit <- struct{}{} }
}
