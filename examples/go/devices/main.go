// Devices publishes readings that hold slices, maps and nested structs to Parquet, through a write-ahead
// log. Kill it at any time: the next run delivers what the log holds.
//
//	go run . [ROWS]        writes lake/ and wal/; 10,000 rows by default
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"strconv"
	"time"

	"millpond"
)

type health int

func (h health) MarshalText() ([]byte, error) {
	names := []string{"good", "degraded", "failed"}
	if h < 0 || int(h) >= len(names) {
		return nil, errors.New("no such health")
	}
	return []byte(names[h]), nil
}

type position struct {
	Latitude  float64 `millpond:"latitude"`
	Longitude float64 `millpond:"longitude"`
}

type alarm struct {
	Code  string `millpond:"code"`
	Level uint8  `millpond:"level"`
}

type reading struct {
	Time      time.Time          `millpond:"time,us"`
	Device    [16]byte           `millpond:"device,uuid"`
	Health    health             `millpond:"health,text"`
	Samples   []float64          `millpond:"samples"`
	Axes      [3]float32         `millpond:"axes"`
	Gauges    map[string]float64 `millpond:"gauges"`
	Position  *position          `millpond:"position"`
	Alarms    []alarm            `millpond:"alarms"`
	Energy    int64              `millpond:"kwh,decimal(12,3)"`
	Installed time.Time          `millpond:"installed,date"`
	Uptime    time.Duration      `millpond:"uptime,duration(ms)"`
}

func readingAt(tick int) reading {
	uptime := time.Duration(tick) * time.Millisecond
	r := reading{
		Time:      time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).Add(uptime),
		Device:    [16]byte{0: 0xd0, 6: 0x40, 8: 0x80, 15: byte(tick % 200)},
		Health:    health(tick % 3),
		Samples:   []float64{float64(tick) / 4, 21.5, math.NaN()}[:tick%4],
		Axes:      [3]float32{0, 0.5, float32(tick % 10)},
		Gauges:    map[string]float64{"volts": 3.25, "celsius": float64(tick % 40)},
		Energy:    int64(tick) * 7,
		Installed: time.Date(2025, 6, 30, 0, 0, 0, 0, time.UTC),
		Uptime:    uptime,
	}
	if tick%2 == 0 {
		r.Position = &position{60.39, 5.32}
	}
	if r.Health != 0 {
		r.Alarms = []alarm{{"überhitzt", uint8(r.Health)}}
	}
	return r
}

func publish(pipeline *millpond.Pipeline, rows int) error {
	readings, err := millpond.NewPublisher[reading](pipeline, "readings")
	for tick := 0; tick < rows && err == nil; tick++ {
		if err = readings.Publish(context.Background(), readingAt(tick)); err == nil && tick%1000 == 999 {
			fmt.Fprintln(os.Stderr, tick+1, "published")
		}
	}
	return err
}

func main() {
	rows, err := 10_000, error(nil)
	if len(os.Args) > 1 {
		if rows, err = strconv.Atoi(os.Args[1]); err != nil {
			log.Fatal(err)
		}
	}
	pipeline, err := millpond.Open(millpond.Config{
		Egress: []millpond.Egress{{Type: "parquet", Path: "lake/{table}/"}},
		Set:    map[string]any{"durability.path": "wal/"},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(publish(pipeline, rows), pipeline.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(pipeline.Stats())
}
