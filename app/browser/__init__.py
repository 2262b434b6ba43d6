"""The Streamlit app. Its process reads run folders, and loads neither a model nor torch."""
