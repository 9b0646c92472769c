package main

import (
	"testing"
	"time"
)

func TestParseMoment(t *testing.T) {
	now := time.Date(2027, 1, 9, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"90m": "2027-01-09T10:30:00+01:00", " 2D ": "2027-01-07T12:00:00+01:00", "2027-01-05": "2027-01-05T00:00:00+01:00",
		"2027-01-05 9:30": "2027-01-05T09:30:00+01:00", " 2027-01-05  09:30:15 ": "2027-01-05T09:30:15+01:00",
		"2027-01-05t09:30": "2027-01-05T09:30:00+01:00", "2027-01-05T09:30:15.250Z": "2027-01-05T09:30:15.25Z",
		"2027-01-05 09:30:15 -0500": "2027-01-05T09:30:15-05:00",
	} {
		if got, _, err := parseMoment(text, now); err != nil || got.Format(time.RFC3339Nano) != want {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	if start, end, _ := parseMoment("2027-01-05", now); end.Sub(start) != 24*time.Hour {
		t.Errorf("a date ends at %v", end)
	}
	for _, text := range []string{"", "10", "-5m", "01/05/2027", "2027-02-30", "2027-01-05 25:00"} {
		if _, _, err := parseMoment(text, now); err == nil {
			t.Errorf("%q was read", text)
		}
	}
}
