package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/weirmq/weir/internal/yamlfile"
)

// Copy holds all that a Set was loaded from, as JSON can store it, so that the Set can be had again when its files no longer
// load. It holds no secret: a webhook's URL is there as a hash, and a secret_file by its name.
type Copy struct {
	// Teams has the baselines' files too. A release that knows no baselines then refuses the copy, and does not start without the floor.
	Teams   []teamCopy        `json:"teams"`
	Schemas map[string]string `json:"schemas,omitempty"` // by absolute path
	// OtherMasks are those of the teams that a pinned sidecar does not apply, and whose records may share its store.
	OtherMasks []maskCopy `json:"other_masks,omitempty"`
}

// teamCopy is one team's file.
type teamCopy struct {
	File    string        `json:"file"` // absolute
	Content yamlfile.Copy `json:"content"`
}

// withheldURL and a WebhookID in hex stand for a webhook's URL in a Copy.
const withheldURL = "https://withheld.invalid/"

func webhookID(team, url string) string {
	hash := sha256.Sum256([]byte(team + "\x00" + url))
	return hex.EncodeToString(hash[:])
}

// WebhookID names the team's webhook without giving its URL away, in 64 hex digits. The rule must have Notify.
func (r *Rule) WebhookID() string {
	if r.Notify.withheld != "" {
		return r.Notify.withheld
	}
	return webhookID(r.Team, string(r.Notify.URL))
}

func (c *Copy) addTeam(t *Team, doc *yamlfile.Document) error {
	file, err := filepath.Abs(t.File())
	c.Teams = append(c.Teams, teamCopy{file, doc.Copy(func(url string) string { return withheldURL + webhookID(t.Name, url) })})
	return err
}

func (c *Copy) addBaselines(file string, doc *yamlfile.Document) error {
	file, err := filepath.Abs(file)
	c.Teams = append(c.Teams, teamCopy{file, doc.Copy(nil)}) // a baseline has no secret
	return err
}

func (c *Copy) hasBaselinesIn(file string) bool {
	file, err := filepath.Abs(file)
	return err != nil || slices.ContainsFunc(c.Teams, func(t teamCopy) bool { return t.File == file && isBaselineFile(t.Content.Document(file)) })
}

// Restore returns the Set that the copy was made of. team is Options.Team as it was then.
func (c *Copy) Restore(team string) (*Set, error) {
	l := newLoader("", func(path string) (string, error) {
		text, ok := c.Schemas[path]
		if !ok {
			return "", errors.New("is missing from the copy")
		}
		return text, nil
	})
	for _, m := range c.OtherMasks {
		rule, err := m.restore()
		if err != nil {
			return nil, err
		}
		l.otherMasks = append(l.otherMasks, rule)
	}
	for _, t := range c.Teams {
		if doc := t.Content.Document(t.File); isBaselineFile(doc) {
			l.addBaselines(doc, nil)
		} else {
			l.addTeam(doc, nil)
		}
	}
	for _, t := range l.teams {
		findWebhooks(t)
	}
	return l.finish(team)
}

const maxSearchedURLBytes = 4096

var urlInText = regexp.MustCompile(`(?i)https?://[^\s"]+`)

// findWebhooks gives a restored team its webhooks' URLs back. A file that is broken mostly has them still, somewhere in its text.
func findWebhooks(t *Team) {
	text, _ := yamlfile.ReadText(t.File()) // without it they stay withheld
	urls := map[string]string{}
	for _, word := range urlInText.FindAllString(text, -1) {
		word = word[:min(len(word), maxSearchedURLBytes)]
		// The word may run on into YAML's punctuation.
		for end := len(word); end > 0; end = strings.LastIndexAny(word[:end], "',]}") {
			urls[webhookID(t.Name, word[:end])] = word[:end]
		}
	}
	for _, rule := range t.Rules {
		if rule.Notify != nil {
			id := strings.TrimPrefix(string(rule.Notify.URL), withheldURL)
			rule.Notify.URL, rule.Notify.withheld = WebhookURL(urls[id]), id
		}
	}
}
