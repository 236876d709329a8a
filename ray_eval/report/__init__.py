"""What people see. Names and messages are always printed as text, never as markup."""
