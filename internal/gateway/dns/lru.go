package dns

import "container/list"

// entryOverhead is about what a map slot, a list element and their headers take.
const entryOverhead = 240

// lru is a table bounded in bytes. An entry starts on probation, and is
// protected once it has been used, so that a flood of new keys displaces only
// its own kind. It is not safe for concurrent use.
type lru[V any] struct {
	entries              map[string]*list.Element
	probation, protected segment
}

type segment struct {
	order       list.List // most recent first
	size, limit int
}

type entry[V any] struct {
	key   string
	value V
	size  int
	home  *segment
}

func newLRU[V any](probation, protected int) *lru[V] {
	return &lru[V]{
		entries:   map[string]*list.Element{},
		probation: segment{limit: probation},
		protected: segment{limit: protected},
	}
}

// get returns the zero value for an absent key.
func (t *lru[V]) get(key []byte) (value V) {
	element := t.entries[string(key)]
	if element == nil {
		return value
	}
	e := t.at(element)
	if e.home == &t.protected {
		e.home.order.MoveToFront(element)
	} else {
		t.put(e.key, e.value, e.size-len(e.key)-entryOverhead, true)
	}
	return e.value
}

// peek is get, without counting as a use.
func (t *lru[V]) peek(key string) (value V) {
	if element := t.entries[key]; element != nil {
		return t.at(element).value
	}
	return value
}

// put stores a value of size bytes. A key that is protected stays so.
func (t *lru[V]) put(key string, value V, size int, protect bool) {
	home := &t.probation
	if t.remove(key) == &t.protected || protect {
		home = &t.protected
	}
	e := &entry[V]{key: key, value: value, size: size + len(key) + entryOverhead, home: home}
	t.entries[key] = home.order.PushFront(e)
	for home.size += e.size; home.size > home.limit; {
		t.remove(t.at(home.order.Back()).key)
	}
}

// remove returns the segment that held key, if any did.
func (t *lru[V]) remove(key string) *segment {
	element := t.entries[key]
	if element == nil {
		return nil
	}
	e := t.at(element)
	delete(t.entries, key)
	e.home.order.Remove(element)
	e.home.size -= e.size
	return e.home
}

func (*lru[V]) at(element *list.Element) *entry[V] {
	e, _ := element.Value.(*entry[V])
	return e
}
