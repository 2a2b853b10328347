package millpond_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"millpond"
)

type side int8

func (s side) MarshalText() ([]byte, error) {
	if name, ok := map[side]string{1: "buy", -1: "sell"}[s]; ok {
		return []byte(name), nil
	}
	return nil, errors.New("no such side")
}

type level struct {
	Price int64 `millpond:"price,decimal(9,1)"`
	Side  side  `millpond:"side,text"`
}

func TestSlicesArraysMapsAndStructsNestInEachOther(t *testing.T) {
	type row struct {
		Pose   [2][2]int16
		Levels [1]level
		Words  [][]string
		Inner  note
		Maybe  *note
		Null   millpond.Null[[]int]
		Holes  []*int8
		Pair   [2]*note
		Notes  map[string]note
		Series map[string][]float32
		Bytes  []byte `millpond:",list"`
	}
	seven := int8(7)
	full := row{
		[2][2]int16{{1, 2}, {3, 4}}, [1]level{{-15, -1}}, [][]string{{"a", "é"}, nil}, note{1, "i"}, &note{2, "m"},
		millpond.Some([]int(nil)), []*int8{&seven, nil}, [2]*note{nil, {3, "p"}},
		map[string]note{"y": {5, "b"}, "x": {4, "a"}}, map[string][]float32{"s": {0.5}}, []byte{1, 2},
	}
	equal(t, written(t, full, row{}),
		`{"Pose":[[1,2],[3,4]],"Levels":[{"price":-1.5,"side":"sell"}],"Words":[["a","é"],[]],"Inner":{"id":1,"text":"i"},`+
			`"Maybe":{"id":2,"text":"m"},"Null":[],"Holes":[7,null],"Pair":[null,{"id":3,"text":"p"}],`+
			`"Notes":{"x":{"id":4,"text":"a"},"y":{"id":5,"text":"b"}},"Series":{"s":[0.5]},"Bytes":[1,2]}`+"\n"+
			`{"Pose":[[0,0],[0,0]],"Levels":[{"price":0.0,"side":"0"}],"Words":[],"Inner":{"id":0,"text":""},`+
			`"Holes":[],"Pair":[null,null],"Notes":{},"Series":{},"Bytes":[]}`)
}

func TestAnOptionGivesAFieldOrItsItemsAMeaning(t *testing.T) {
	type int128 struct {
		low  uint64
		high int64
	}
	type row struct {
		Sides   []side        `millpond:",text"`
		Number  side          // With no option, it stays a number.
		Address netip.Addr    `millpond:",text"`
		IP      net.IP        `millpond:",text"`
		Wide    int128        `millpond:",decimal(38,2)"`
		ID      [16]byte      `millpond:",uuid"`
		Day     time.Time     `millpond:",date"`
		Days    []int32       `millpond:",date"`
		Times   []time.Time   `millpond:",s"`
		Took    time.Duration `millpond:",duration"`
		Coarse  time.Duration `millpond:",duration(s)"`
		Count   int64         `millpond:",duration(ms)"`
		Plain   time.Duration
	}
	late := time.Date(1969, 12, 31, 23, 0, 0, 0, time.FixedZone("", -5*3600))
	equal(t, written(t, row{
		[]side{1, -7, 1}, 1, netip.MustParseAddr("10.0.0.1"), net.IPv4(10, 0, 0, 2), int128{0, 1}, [16]byte{0xab}, late,
		[]int32{1}, []time.Time{time.Unix(60, 0)}, 1500 * time.Millisecond, 2500 * time.Millisecond, 250, 9,
	}), `{"Sides":["buy","-7","buy"],"Number":1,"Address":"10.0.0.1","IP":"10.0.0.2","Wide":184467440737095516.16,`+
		`"ID":"ab000000-0000-0000-0000-000000000000","Day":"1969-12-31","Days":["1970-01-02"],`+
		`"Times":["1970-01-01T00:01:00Z"],"Took":"PT1.5S","Coarse":"PT2S","Count":"PT0.25S","Plain":9}`)
}

func TestListsThatFillTheArenaGoInSeveralParts(t *testing.T) {
	type row struct{ Notes []note }
	var rows []row
	var want []string
	for i := range 30 {
		text := strings.Repeat(fmt.Sprint(i%10), 40_000)
		rows = append(rows, row{[]note{{i, text}, {-i, text}}})
		want = append(want, fmt.Sprintf(`{"Notes":[{"id":%d,"text":"%s"},{"id":%d,"text":"%[2]s"}]}`, i, text, -i))
	}
	if written(t, rows...) != strings.Join(want, "\n") {
		t.Error("the rows came out changed")
	}
}

func TestABadNestedValueIsRefusedWithItsPath(t *testing.T) {
	type timed struct{ At time.Time }
	type row struct {
		Notes  []note
		Levels []level
		Times  map[string][]timed
	}
	var out lines
	pub := must(millpond.NewPublisher[row](open(t, millpond.Egress{Sink: &out}), "t"))
	for path, bad := range map[string]row{
		"Notes[1].text":   {Notes: []note{{}, {0, "\xff"}}},
		"Levels[0].price": {Levels: []level{{Price: 1e9}}},
		"Times[k][1].At":  {Times: map[string][]timed{"k": {{time.Now()}, {}}}},
	} {
		n, err := pub.PublishMany(t.Context(), []row{{}, bad})
		is(t, err, millpond.ErrInvalid, path)
		equal(t, n, 1)
	}
	is(t, pub.Flush(t.Context()), nil)
	equal(t, out.String()+"\n", strings.Repeat(`{"Notes":[],"Levels":[],"Times":{}}`+"\n", 3))
}

type tree struct{ Branches []tree }

func TestANestedTypeThatCannotBeAColumnIsRefusedWithItsPath(t *testing.T) {
	type outer[T any] struct{ Items []T }
	type vague struct {
		Price int64 `millpond:",decimal"`
	}
	p := open(t, millpond.Egress{Type: "drop"})
	is(t, errOf(millpond.NewPublisher[tree](p, "t")), millpond.ErrLimit, "Branches[].Branches[]", "nested")
	is(t, errOf(millpond.NewPublisher[outer[struct{ C chan int }]](p, "t")), millpond.ErrInvalid, `"Items[].C"`)
	is(t, errOf(millpond.NewPublisher[outer[netip.Addr]](p, "t")), millpond.ErrInvalid, `"Items[]"`, ",text")
	is(t, errOf(millpond.NewPublisher[outer[vague]](p, "t")), millpond.ErrInvalid, "decimal(18,4)")
}

func TestASimulationTakesANestedValue(t *testing.T) {
	type value struct{ Levels []level }
	var out lines
	p := must(millpond.Open(millpond.Config{YAML: "simulation: {factor: 0}", Egress: []millpond.Egress{{Sink: &out}}}))
	events := must(millpond.NewEventLayout[value](must(millpond.NewSimulation(p))))
	is(t, errors.Join(events.Publish(t.Context(), "key", value{[]level{{5, 1}}}), p.Close()), nil)
	if want := `"key":"key","value":{"Levels":[{"price":0.5,"side":"buy"}]}`; !strings.Contains(out.String(), want) {
		t.Errorf("%s lacks %s", out.String(), want)
	}
}
