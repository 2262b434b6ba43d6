"""What faces the user: the command line, figures and the Streamlit app. No public names."""
