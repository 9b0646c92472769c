package provider

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"strings"

	"github.com/klauspost/compress/zstd"
)

const (
	// maxDocument bounds a body that is read whole: GraphQL, an LFS batch, a request for a token.
	maxDocument = 1 << 20
	// MaxZstdWindow is the largest that RFC 9659 allows in HTTP.
	MaxZstdWindow = 8 << 20
	formType      = "application/x-www-form-urlencoded"
)

// NewZstdReader returns a decoder whose memory MaxZstdWindow bounds.
func NewZstdReader(body io.Reader) (*zstd.Decoder, error) {
	return zstd.NewReader(body, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(MaxZstdWindow))
}

// readBody hands parse the body without its compression. parse must read it to its end.
func (x *exchange) readBody(ctx context.Context, limit int64, parse func(io.Reader) error) error {
	// A slow client must not hold one of the few readers, so all of the body arrives first.
	if err := x.body.readAll(limit); err != nil {
		return err
	}
	return x.judge.spools.withReader(ctx, func() error {
		body := x.body.kept()
		switch coding := strings.ToLower(x.header("Content-Encoding")); coding {
		case "", "identity":
		case "gzip":
			unpacked, err := gzip.NewReader(body)
			if err != nil {
				return err
			}
			body = unpacked
		case "zstd":
			x.judge.spools.zstd.Lock()
			defer x.judge.spools.zstd.Unlock()
			unpacked, err := NewZstdReader(body)
			if err != nil {
				return err
			}
			defer unpacked.Close()
			body = unpacked
		default:
			return fmt.Errorf("its Content-Encoding is %.40q, and not gzip or zstd", coding)
		}
		return parse(limited(body, limit))
	})
}

// limited fails, where io.LimitReader would end, past limit bytes.
func limited(r io.Reader, limit int64) io.Reader {
	left := limit
	return readerFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		if left -= int64(n); left < 0 {
			return 0, errLargerThan(limit)
		}
		return n, err
	})
}

// mediaType returns the body's type, or "" if it has none. It fails unless the text is in UTF-8.
func (x *exchange) mediaType() (string, error) {
	header := x.header("Content-Type")
	if header == "" {
		return "", nil
	}
	mediaType, parameters, err := mime.ParseMediaType(header)
	if charset := parameters["charset"]; err != nil || charset != "" && !strings.EqualFold(charset, "utf-8") {
		return "", errors.New("its Content-Type is not one type in UTF-8")
	}
	return mediaType, nil
}

// requireJSON fails if a server might take the body for something other than JSON.
func (x *exchange) requireJSON() error {
	mediaType, err := x.mediaType()
	if err == nil && mediaType != "" && mediaType != "text/plain" && mediaType != "application/json" && !strings.HasSuffix(mediaType, "+json") {
		return errors.New("its Content-Type is not application/json")
	}
	return err
}

// readText hands use a body of up to maxDocument bytes. use must keep little of it.
func (x *exchange) readText(ctx context.Context, use func(text string) error) error {
	return x.readBody(ctx, maxDocument, func(body io.Reader) error {
		all, err := io.ReadAll(body)
		if err != nil {
			return err
		}
		return use(string(all))
	})
}

// readObject is readText for a body that is one JSON object.
func (x *exchange) readObject(ctx context.Context, use func(object map[string]any) error) error {
	return x.readText(ctx, func(text string) error {
		// curl -d calls JSON a form. With no "=", no server finds a field's value in it.
		if mediaType, _ := x.mediaType(); mediaType != formType || strings.Contains(text, "=") {
			if err := x.requireJSON(); err != nil {
				return err
			}
		}
		object, err := parseObject(text)
		if err != nil {
			return err
		}
		return use(object)
	})
}
