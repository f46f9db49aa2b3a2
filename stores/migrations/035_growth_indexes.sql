-- With these, no chat command reads every row of years of tasks or notes.
CREATE INDEX conversations_address ON conversations (address, session_scope);
CREATE INDEX conversations_project ON conversations (project, guest);
CREATE INDEX tasks_due ON tasks (id)
    WHERE state = 'creating' OR needs_report OR operation != '{}' OR next_check IS NOT NULL;

-- Notes are scattered through the journal, so this covers the columns that select them.
DROP INDEX journal_notes;
CREATE INDEX journal_notes ON journal (source, owner, at, guest, project, conversation, text)
    WHERE source IN ('note', 'replaced');

-- A conversation's page sums its cost.
DROP INDEX spending_conversation;
CREATE INDEX spending_conversation ON spending (conversation, cost);
