package millpond

// #include "bridge.h"
import "C"

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"
)

// Config describes a pipeline, or streams. All of its fields are optional, and they are applied in the order in
// which they are declared. The keys are those of the YAML form.
type Config struct {
	// File is the path of a YAML file, and YAML is YAML text. At most one of them is set.
	File, YAML string
	// Egress lists egresses, which come after those of the YAML.
	Egress []Egress
	// ErrorOutput takes the records that sinks reject.
	ErrorOutput *Egress
	// Set gives keys by their dotted paths, such as "batching.batch_size". A value is text, a number,
	// a bool, a [time.Duration], a [time.Time], or a slice or map of those.
	Set map[string]any

	// Sinks, Predicates and Routers are what "!host NAME" means under type, when and path_router.
	Sinks      map[string]Sink
	Predicates map[string]Predicate
	Routers    map[string]Router

	// Logger gets the library's messages. The default is [slog.Default].
	Logger *slog.Logger
}

// An Egress is one sink with its own predicate, queue and thread. A zero field has its default.
type Egress struct {
	// Name is the egress's name in reports and messages.
	Name string
	// Type names a built-in sink, such as "parquet", and Sink is a sink in Go. Exactly one of them is set.
	Type string
	Sink Sink
	// Path is a file sink's file or folder, and may be a template.
	Path string
	// PathRouter chooses each record's folder under Path.
	PathRouter Router
	// When is an expression such as `price > 100`, and Predicate is a function. At most one of them is set.
	When      string
	Predicate Predicate
	// BatchSize is the most rows in a flush.
	BatchSize int
	// FlushInterval is the time between the ticks that flush buffered rows. A negative value turns them off.
	FlushInterval time.Duration
	// Options has any other keys, with values as in [Config.Set].
	Options map[string]any
}

// Check validates the configuration and opens nothing. It returns YAML with every default filled in.
func (c Config) Check() (string, error) {
	var effective string
	_, err := c.build(func(config *C.millpond_config, e errorOut) {
		var yaml *C.char
		C.millpond_config_check(config, &yaml, e)
		effective = C.GoString(yaml)
	})
	return effective, err
}

// callbackEnv holds the logger and the context that the Go callbacks of one pipeline or of one Streams share.
type callbackEnv struct {
	logger *slog.Logger
	ctx    context.Context
	cancel context.CancelFunc
}

// A builder fills in a millpond_config, and does nothing after its first error.
type builder struct {
	*callbackEnv
	config *C.millpond_config
	err    error
}

// build makes the C configuration, passes it to open, and frees it.
func (c Config) build(open func(*C.millpond_config, errorOut)) (*callbackEnv, error) {
	b := builder{callbackEnv: &callbackEnv{logger: c.Logger}}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.start(c.File, c.YAML)
	defer C.millpond_config_free(b.config)

	b.do(func(e errorOut) {
		log := C.bridge_logger(newHandle(c.Logger))
		C.millpond_config_set_logger(b.config, &log, e)
	})
	for _, egress := range c.Egress {
		b.egress(fmt.Sprint("egress.", C.millpond_config_egress_count(b.config)), egress)
	}
	if c.ErrorOutput != nil {
		b.egress("error_output", *c.ErrorOutput)
	}
	b.setAll("", c.Set)
	for name, sink := range c.Sinks {
		b.sink(name, sink)
	}
	for name, predicate := range c.Predicates {
		b.predicate(name, predicate)
	}
	for name, router := range c.Routers {
		b.router(name, router)
	}
	b.do(func(e errorOut) { open(b.config, e) })
	return b.callbackEnv, b.err
}

// do makes a C call, after checking that the texts which the call passes have no NUL.
func (b *builder) do(f func(errorOut), texts ...string) {
	if b.err == nil {
		b.err = noNUL(ErrConfig, texts...)
	}
	if b.err == nil {
		b.err = call(f)
	}
}

func (b *builder) require(ok bool, format string, args ...any) {
	if b.err == nil && !ok {
		b.err = newError(ErrConfig, format, args...)
	}
}

func (b *builder) start(file, yaml string) {
	b.require(file == "" || yaml == "", "a Config has both File and YAML; set one")
	var config *C.millpond_config
	b.do(func(e errorOut) {
		switch {
		case file != "":
			C.millpond_config_from_file(cString(file), &config, e)
		case yaml != "":
			C.millpond_config_from_yaml(cString(yaml), &config, e)
		default:
			C.millpond_config_new(&config, e)
		}
	}, file, yaml)
	b.config = config
}

func (b *builder) egress(at string, egress Egress) {
	b.require((egress.Type == "") != (egress.Sink == nil), "%s: set either Type or Sink", at)
	b.require(egress.When == "" || egress.Predicate == nil, "%s: set When or Predicate, not both", at)
	name, router := "go."+at, ""
	if egress.Sink != nil {
		egress.Type = b.sink(name, egress.Sink)
	}
	if egress.Predicate != nil {
		egress.When = b.predicate(name, egress.Predicate)
	}
	if egress.PathRouter != nil {
		router = b.router(name, egress.PathRouter)
	}
	keys := map[string]any{
		"type": egress.Type, "name": egress.Name, "path": egress.Path, "path_router": router,
		"when": egress.When, "batch_size": egress.BatchSize, "flush_interval": egress.FlushInterval,
	}
	maps.DeleteFunc(keys, func(_ string, value any) bool { return reflect.ValueOf(value).IsZero() })
	if egress.FlushInterval < 0 {
		keys["flush_interval"] = "off"
	}
	b.setAll(at+".", keys)
	b.setAll(at+".", egress.Options)
}

func (b *builder) setAll(prefix string, values map[string]any) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		b.set(prefix+key, values[key])
	}
}

func (b *builder) set(key string, value any) {
	const maxKeyBytes = 4096 // This limit ends the recursion for a map that contains itself.
	b.require(len(key) <= maxKeyBytes, "%.40s…: a key may have %d bytes", key, maxKeyBytes)
	if b.err != nil {
		return
	}
	var text string
	switch value := value.(type) {
	case time.Duration:
		text = strconv.FormatFloat(value.Seconds(), 'f', -1, 64) + "s"
	case time.Time:
		text = value.Format(time.RFC3339Nano)
	default:
		switch v := reflect.ValueOf(value); {
		case v.Kind() == reflect.Slice:
			for i := range v.Len() {
				b.set(fmt.Sprint(key, ".", i), v.Index(i).Interface())
			}
			return
		case v.Kind() == reflect.Map:
			entries := map[string]any{}
			for name, entry := range v.Seq2() {
				entries[fmt.Sprint(name)] = entry.Interface()
			}
			b.setAll(key+".", entries)
			return
		case v.Kind() == reflect.String || v.Kind() == reflect.Bool || v.CanInt() || v.CanUint() || v.CanFloat():
			text = fmt.Sprint(value)
		default:
			b.require(false, "%s: a setting cannot be a %T", key, value)
		}
	}
	b.do(func(e errorOut) { C.millpond_config_set(b.config, cString(key), cString(text), e) }, key, text)
}

// sink, predicate and router register a callback, and return the value that names it.

func (b *builder) sink(name string, sink Sink) string {
	b.require(sink != nil, "the sink %q is nil", name)
	b.do(func(e errorOut) {
		host := &hostSink{Sink: sink, callbackEnv: b.callbackEnv}
		_, polls := sink.(Poller)
		_, syncs := sink.(Syncer)
		callbacks := C.bridge_sink(newHandle(host), C.bool(polls), C.bool(syncs))
		C.millpond_config_register_sink(b.config, cString(name), &callbacks, e)
	}, name)
	return "!host " + name
}

func (b *builder) predicate(name string, predicate Predicate) string {
	b.require(predicate != nil, "the predicate %q is nil", name)
	b.do(func(e errorOut) {
		callbacks := C.bridge_predicate(newHandle(hostPredicate{predicate, b.logger}))
		C.millpond_config_register_predicate(b.config, cString(name), &callbacks, e)
	}, name)
	return "!host " + name
}

func (b *builder) router(name string, router Router) string {
	b.require(router != nil, "the router %q is nil", name)
	b.do(func(e errorOut) {
		callbacks := C.bridge_router(newHandle(hostRouter{router, b.logger}))
		C.millpond_config_register_router(b.config, cString(name), &callbacks, e)
	}, name)
	return "!host " + name
}
