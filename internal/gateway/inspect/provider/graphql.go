package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"

	"github.com/egressd/egressd/policy"
)

const (
	maxGraphQLTokens = 10_000
	// maxTargets bounds the objects that one request changes, as GitHub is asked about each.
	maxTargets = 20
	// maxVariableUses keeps one large variable from being read thousands of times.
	maxVariableUses = 200
)

var (
	// repoMutations change only the objects that their input names by id.
	repoMutations = words(
		"createPullRequest updatePullRequest closePullRequest reopenPullRequest mergePullRequest revertPullRequest updatePullRequestBranch",
		"markPullRequestReadyForReview convertPullRequestToDraft enablePullRequestAutoMerge disablePullRequestAutoMerge",
		"enqueuePullRequest dequeuePullRequest requestReviews requestReviewsByLogin markFileAsViewed unmarkFileAsViewed",
		"addPullRequestReview updatePullRequestReview submitPullRequestReview dismissPullRequestReview deletePullRequestReview",
		"addPullRequestReviewComment updatePullRequestReviewComment deletePullRequestReviewComment",
		"addPullRequestReviewThread addPullRequestReviewThreadReply resolveReviewThread unresolveReviewThread",
		"createIssue updateIssue closeIssue reopenIssue deleteIssue pinIssue unpinIssue transferIssue addSubIssue removeSubIssue",
		"addComment updateIssueComment deleteIssueComment minimizeComment unminimizeComment addReaction removeReaction",
		"addLabelsToLabelable removeLabelsFromLabelable clearLabelsFromLabelable createLabel updateLabel deleteLabel",
		"addAssigneesToAssignable removeAssigneesFromAssignable replaceActorsForAssignable lockLockable unlockLockable",
		"createRef updateRef updateRefs deleteRef createCommitOnBranch createLinkedBranch mergeBranch",
		"createDiscussion updateDiscussion closeDiscussion addDiscussionComment updateDiscussionComment")
	// bystanders are the ids in an input that name what is only referred to.
	bystanders = words("clientMutationId assigneeIds actorIds userIds teamIds botIds labelIds milestoneId issueTypeId categoryId headRepositoryId")
	idKey      = regexp.MustCompile(`^(ids?|inReplyTo)$|Ids?$`)
	// murkyGraphQL matches text at which parsers disagree on where a string or a comment ends.
	murkyGraphQL = regexp.MustCompile(`""""|\\"""|\r[^\n]|[\x00-\x08\x0b\x0c\x0e-\x1f\x{85}\x{2028}\x{2029}\x{fffd}]`)
)

// checkGraphQL lets queries through, and a mutation only if GitHub says that all it changes is in repos.
func (x *exchange) checkGraphQL(ctx context.Context) error {
	if x.Query != "" {
		return refuse(policy.ReasonPath, "a GraphQL request must be in the body, with no query in its URL")
	}
	if x.Reads() {
		return nil
	}
	var targets mutationTargets
	if err := x.readObject(ctx, targets.read); err != nil {
		return unreadable(policy.ReasonPath, err)
	}
	if len(targets.ids)+len(targets.repositories) > maxTargets {
		return refuse(policy.ReasonPath, "one request may change at most %d objects", maxTargets)
	}
	for _, id := range targets.ids {
		repository, err := x.repositoryOf(ctx, id)
		if err != nil {
			return refuse(policy.ReasonPath, "a mutation's target is not known to be in repos: %v", err)
		}
		targets.repositories = append(targets.repositories, repository)
	}
	for _, repository := range targets.repositories {
		if !x.policy.MayWrite(repository) {
			return notInRepos(repository)
		}
	}
	return nil
}

const repositoryQuery = `query($id: ID!) { node(id: $id) {
	... on Repository { nameWithOwner }
	... on RepositoryNode { repository { nameWithOwner } }
	... on PullRequestReviewThread { repository { nameWithOwner } }
	... on Ref { repository { nameWithOwner } }
	... on Label { repository { nameWithOwner } }
	... on DiscussionComment { discussion { repository { nameWithOwner } } }
} }`

// repositoryOf asks GitHub, with the request's own credential, which repository holds a node.
// Nothing is remembered, as an issue or a repository can move.
func (x *exchange) repositoryOf(ctx context.Context, id string) (string, error) {
	question, err := json.Marshal(map[string]any{"query": repositoryQuery, "variables": map[string]string{"id": id}})
	if err != nil {
		return "", err
	}
	answer, err := x.judge.accounts.ask(ctx, "POST https://api.github.com/graphql", x.header("Authorization"), string(question))
	var names []string
	eachText(answer["data"], "", func(key, text string) {
		if key == "nameWithOwner" {
			names = append(names, text)
		}
	})
	if err != nil || len(names) != 1 {
		return "", cmp.Or(err, errors.New("GitHub names no repository for it"))
	}
	return names[0], nil
}

// mutationTargets is what the mutations of one request would change.
type mutationTargets struct {
	ids, repositories []string
	// found counts the targets that inputs have named, repeats included.
	found     int
	uses      int // of variables
	variables map[string]any
}

// read looks at every operation, and not only at the one that the request says to run.
func (t *mutationTargets) read(request map[string]any) error {
	for key := range request {
		if key != "query" && key != "variables" && key != "operationName" {
			return fmt.Errorf("it has the unknown key %.40q", key)
		}
	}
	given, isObject := request["variables"].(map[string]any)
	query := textAt(request, "query")
	if murkyGraphQL.MatchString(query) {
		return errors.New("its GraphQL has a control character or an unusual block string: pass such text as a variable")
	}
	document, err := parser.ParseQueryWithTokenLimit(&ast.Source{Input: query}, maxGraphQLTokens)
	if err != nil || len(document.Operations) == 0 {
		return fmt.Errorf("it is not a GraphQL operation of at most %d tokens", maxGraphQLTokens)
	}
	for _, operation := range document.Operations {
		if operation.Operation == ast.Query {
			continue
		}
		if !isObject && request["variables"] != nil {
			return errors.New("its variables are not an object")
		}
		if err := t.readMutation(operation, given); err != nil {
			return err
		}
	}
	return nil
}

func (t *mutationTargets) readMutation(operation *ast.OperationDefinition, given map[string]any) error {
	t.variables = given
	defer func() { t.variables = nil }() // they may be large, and GitHub slow to answer
	for _, variable := range operation.VariableDefinitions {
		if variable.DefaultValue != nil && given[variable.Variable] == nil {
			return fmt.Errorf("the variable %.40q is left to its default: give its value", variable.Variable)
		}
	}
	for _, selection := range operation.SelectionSet {
		field, isField := selection.(*ast.Field)
		if !isField {
			return errors.New("a mutation stands in a fragment")
		}
		if field.Name == "__typename" {
			continue
		}
		before := t.found
		for _, argument := range field.Arguments {
			t.readInput(argument.Name, argument.Value)
		}
		if t.uses > maxVariableUses {
			return fmt.Errorf("its mutations use variables more than %d times", maxVariableUses)
		}
		if !repoMutations[field.Name] || t.found == before {
			return refuse(policy.ReasonPath, "the mutation %.60q is not one whose target is known to be in repos", field.Name)
		}
	}
	return nil
}

func (t *mutationTargets) readInput(key string, value *ast.Value) {
	switch value.Kind {
	case ast.Variable:
		if t.uses++; t.uses <= maxVariableUses {
			eachText(t.variables[value.Raw], key, t.note)
		}
	case ast.ObjectValue, ast.ListValue:
		for _, child := range value.Children {
			t.readInput(cmp.Or(child.Name, key), child.Value)
		}
	case ast.NullValue:
	default:
		t.note(key, value.Raw)
	}
}

func (t *mutationTargets) note(key, text string) {
	switch {
	case key != "repositoryNameWithOwner" && (!idKey.MatchString(key) || bystanders[key]):
		return
	case len(t.ids)+len(t.repositories) > maxTargets: // the request is refused anyway
	case key == "repositoryNameWithOwner":
		t.repositories = append(t.repositories, text)
	case !slices.Contains(t.ids, text):
		t.ids = append(t.ids, text)
	}
	t.found++
}
