package har

import (
	"errors"
	"fmt"
	"os"
)

// attachment reads a body that Playwright stored beside the HAR file. Neither a
// name nor a symbolic link can lead out of that folder.
func (r *reader) attachment(name string) ([]byte, error) {
	if body, ok := r.attached[name]; ok {
		return body, nil
	}
	body, err := r.readInFolder(name)
	switch {
	case errors.Is(err, ErrTooLarge):
		return nil, err
	case err != nil:
		return nil, fault(fmt.Sprintf("its attached file %.200q cannot be read: %.300v", name, err))
	}
	r.attached[name] = body
	return body, nil
}

func (r *reader) readInFolder(name string) ([]byte, error) {
	root, err := os.OpenRoot(r.folder)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	info, err := root.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() { // opening a named pipe would hang
		return nil, errors.New("it is not a regular file")
	}
	file, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return r.size.readSized(file, info.Size())
}
