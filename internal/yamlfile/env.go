package yamlfile

import (
	"fmt"
	"regexp"
	"strings"
)

// Variables are expanded in values after parsing, so that their contents can neither change the file's structure nor reach
// a message. Their braces would end a plain scalar inside [ ] or { }, so two private-use characters stand in meanwhile.
const (
	maskedOpen  = "\ue000"
	maskedClose = "\ue001"
)

var (
	variable = regexp.MustCompile(`\$\{([A-Za-z_]\w*(?::-[^{}\n]*)?)\}`)
	masked   = regexp.MustCompile(`\$?\$` + maskedOpen + `[^` + maskedClose + `]*` + maskedClose)
	unmask   = strings.NewReplacer(maskedOpen, "{", maskedClose, "}")
)

func maskVariables(text string) string {
	return variable.ReplaceAllString(text, "$$"+maskedOpen+"${1}"+maskedClose)
}

// expand replaces ${NAME} and ${NAME:-default}; $${NAME} stands for the text ${NAME}.
func expand(text string, lookup func(string) (string, bool)) (expanded string, err error) {
	expanded = masked.ReplaceAllStringFunc(text, func(ref string) string {
		if strings.HasPrefix(ref, "$$") {
			return unmask.Replace(ref[1:])
		}
		name, fallback, hasFallback := strings.Cut(ref[1+len(maskedOpen):len(ref)-len(maskedClose)], ":-")
		if lookup == nil {
			err = fmt.Errorf("uses ${%s}, but this kind of file cannot read the environment; write the value itself", name)
			return ""
		}
		value, set := lookup(name)
		switch {
		case value == "" && hasFallback:
			return fallback
		case !set:
			err = fmt.Errorf("uses the environment variable %s, which is not set; set it, or write ${%s:-default}", name, name)
		case strings.TrimSpace(value) == "" && ref == text:
			// Falling back to the default in silence could change a namespace, or turn the policies off.
			err = fmt.Errorf("uses the environment variable %s, which is empty; set it, or write ${%s:-} to allow that", name, name)
		}
		return value
	})
	return expanded, err
}
